// The products of tiles.wgsl on the GPU's matrix units. A word is eight f16. ROWS and the size of a
// head are whole units. Threads cannot see inside a matrix, so results pass through `words`.
enable chromium_experimental_subgroup_matrix;
enable subgroups;
enable f16;
diagnostic(off, chromium.subgroup_matrix_uniformity); // offsets differ between subgroups only

struct Ids { @builtin(local_invocation_index) thread: u32, @builtin(subgroup_id) subgroup: u32 }

const UNIT = {{ unit }}u;
alias Left = subgroup_matrix_left<f16, UNIT, UNIT>;
alias Right = subgroup_matrix_right<f16, UNIT, UNIT>;
alias Result = subgroup_matrix_result<f32, UNIT, UNIT>;

const SUBGROUPS = THREADS / {{ lanes }};
const OWN_UNITS = OWN / UNIT;
// Of the dot products, a subgroup has the units of DOWN others by ACROSS own.
const ACROSS = min(OWN_UNITS * OTHERS / UNIT / SUBGROUPS, OWN_UNITS);
const DOWN = OWN_UNITS * OTHERS / UNIT / SUBGROUPS / ACROSS;
alias Dots = array<Result, DOWN * ACROSS>;
// Of the sums it has all own rows, and the units of a head are dealt out.
const TURNS = (4 * QUADS / UNIT + SUBGROUPS - 1) / SUBGROUPS;
alias Sums = array<Result, TURNS * OWN_UNITS>;

const WEIGHT_LINE = OWN / 4 + 2;
var<workgroup> weight_quads: array<vec2u, OTHERS * WEIGHT_LINE>; // [OTHERS, OWN] of f16

fn dot_of_words(a: vec4u, b: vec4u) -> f32 {
  var sum = 0.0;
  for (var i = 0u; i < 4u; i++) { sum += dot(unpack2x16float(a[i]), unpack2x16float(b[i])); }
  return sum;
}

// The first other row (x) and own row (y) of one of a subgroup's `Dots`.
fn corner(index: u32, ids: Ids) -> vec2u {
  const BESIDE = OWN_UNITS / ACROSS;
  return UNIT * vec2u(ids.subgroup / BESIDE * DOWN + index / ACROSS, ids.subgroup % BESIDE * ACROSS + index % ACROSS);
}

fn add_dots(dots: ptr<function, Dots>, ids: Ids) {
  for (var word = 0u; word < DEPTH; word += UNIT / 8u) {
    for (var down = 0u; down < DOWN; down++) {
      let other = subgroupMatrixLoad<Left, row_major>(&words, (OWN + corner(down * ACROSS, ids).x) * LINE + word, LINE);
      for (var across = 0u; across < ACROSS; across++) {
        let own = subgroupMatrixLoad<Right, col_major>(&words, corner(across, ids).y * LINE + word, LINE);
        (*dots)[down * ACROSS + across] = subgroupMatrixMultiplyAccumulate(other, own, (*dots)[down * ACROSS + across]);
      }
    }
  }
}

fn block_of(dots: ptr<function, Dots>, ids: Ids) -> mat4x4f {
  for (var index = 0u; index < DOWN * ACROSS; index++) {
    let at = corner(index, ids);
    subgroupMatrixStore<row_major>(&words, at.x * BLOCK_LINE + at.y / 4u, (*dots)[index], BLOCK_LINE);
  }
  workgroupBarrier();
  let block = four_words(block_places(ids.thread));
  workgroupBarrier();
  return block;
}

// The weights of the rows from `end` on are 0. Only one subgroup needs each unit of the terms, so
// it loads that straight from storage.
fn add_terms(sums: ptr<function, Sums>, weights: mat4x4f, other: Side, end: u32, ids: Ids) {
  let places = other_rows(0u, ids.thread) * WEIGHT_LINE + ids.thread / TEAM;
  for (var j = 0u; j < 4u; j++) { weight_quads[places[j]] = vec2u(pack_halves(weights[j].xy), pack_halves(weights[j].zw)); }
  workgroupBarrier();
  const STRIDE = {{ parts[0][term].stride // 16 }}u;
  let start = {{ parts[0][term].start // 16 }}u + other.head * WORDS;
  for (var first = 0u; first < OTHERS; first += UNIT) {
    var lefts: array<Left, OWN_UNITS>;
    for (var i = 0u; i < OWN_UNITS; i++) {
      lefts[i] = subgroupMatrixLoad<Left, col_major>(&weight_quads, first * WEIGHT_LINE + i * UNIT / 4u, WEIGHT_LINE);
    }
    for (var turn = 0u; turn < TURNS; turn++) {
      let word = min((turn * SUBGROUPS + ids.subgroup) * UNIT / 8u, WORDS - UNIT / 8u);
      let right = subgroupMatrixLoad<Right, row_major>(&{{ term }}_data, start + min(other.row + first, ROWS - UNIT) * STRIDE + word, STRIDE);
      for (var i = 0u; i < OWN_UNITS; i++) {
        (*sums)[turn * OWN_UNITS + i] = subgroupMatrixMultiplyAccumulate(lefts[i], right, (*sums)[turn * OWN_UNITS + i]);
      }
    }
  }
}

fn store_sums(sums: ptr<function, Sums>, factor: f32, own: Side, ids: Ids) {
  const WIDTH = SUBGROUPS * UNIT / 4; // the quads of one turn
  for (var turn = 0u; turn < TURNS; turn++) {
    for (var i = 0u; i < OWN_UNITS; i++) {
      subgroupMatrixStore<row_major>(&words, i * UNIT * (WIDTH + 1u) + ids.subgroup * UNIT / 4u, (*sums)[turn * OWN_UNITS + i], WIDTH + 1u);
    }
    workgroupBarrier();
    const USED = min(WIDTH, QUADS);
    for (var at = ids.thread; at < OWN * USED; at += THREADS) {
      let row = own.row + at / USED;
      let quad = turn * WIDTH + at % USED;
      let sum = bitcast<vec4f>(words[at / USED * (WIDTH + 1u) + at % USED]);
      if (row < ROWS && quad < QUADS) { store_y(row, own.head * QUADS + quad, factor * sum); }
    }
    workgroupBarrier();
  }
}
