// The products of tiles.wgsl on the GPU's matrix units. A word is eight f16, and a chunk is
// whole units. Threads cannot see inside a matrix, so results pass through `words`.
enable chromium_experimental_subgroup_matrix;
enable subgroups;
enable f16;
diagnostic(off, chromium.subgroup_matrix_uniformity); // offsets differ between subgroups only

struct Ids { @builtin(local_invocation_index) thread: u32, @builtin(subgroup_id) subgroup: u32 }

const UNIT = {{ unit }}u;
alias Left = subgroup_matrix_left<f16, UNIT, UNIT>;
alias Right = subgroup_matrix_right<f16, UNIT, UNIT>;
alias Result = subgroup_matrix_result<f32, UNIT, UNIT>;

// A subgroup has one unit of own rows. The PEERS that share it deal out the units of the other rows
// for the dots, and those of a chunk for the sums.
{% set peers = threads // lanes // (own // unit) %}
{% set dot_turns, sum_turns = others // unit // peers, ceil_div(8 * depth // unit, peers) %}
const PEERS = {{ peers }}u;
alias Dots = array<Result, {{ dot_turns }}>;
alias ChunkSums = array<Result, {{ sum_turns }}>;
alias Sums = array<ChunkSums, {{ chunks }}>;

const WEIGHT_LINE = OWN / 4 + 2;
var<workgroup> weight_quads: array<vec2u, OTHERS * WEIGHT_LINE>; // [OTHERS, OWN] of f16

fn dot_of_words(a: vec4u, b: vec4u) -> f32 {
  var sum = 0.0;
  for (var i = 0u; i < 4u; i++) { sum += dot(unpack2x16float(a[i]), unpack2x16float(b[i])); }
  return sum;
}

// Each has a remainder, from which a compiler sees that no load needs its bounds checked.
fn own_start(ids: Ids) -> u32 { return ids.subgroup / PEERS % (OWN / UNIT) * UNIT; }
fn dealt_start(turn: u32, ids: Ids) -> u32 { return (turn * PEERS + ids.subgroup % PEERS) * UNIT; }

// In a chunk. A subgroup that has nothing left repeats the last unit.
fn column_start(turn: u32, ids: Ids) -> u32 { return min(dealt_start(turn, ids), 8u * DEPTH - UNIT); }

fn add_dots(dots: ptr<function, Dots>, ids: Ids) {
  {% for word in range(0, depth, unit // 8) %}
  {
    let own = subgroupMatrixLoad<Right, col_major>(&words, AFTER_OTHERS + own_start(ids) * LINE + {{ word }}u, LINE);
    {% for turn in range(dot_turns) %}
    (*dots)[{{ turn }}] = subgroupMatrixMultiplyAccumulate(
      subgroupMatrixLoad<Left, row_major>(&words, dealt_start({{ turn }}u, ids) * LINE + {{ word }}u, LINE), own, (*dots)[{{ turn }}]);
    {% endfor %}
  }
  {% endfor %}
}

fn block_of(dots: ptr<function, Dots>, ids: Ids) -> mat4x4f {
  {% for turn in range(dot_turns) %}
  subgroupMatrixStore<row_major>(&words, AFTER_OTHERS + dealt_start({{ turn }}u, ids) * BLOCK_LINE + own_start(ids) / 4u, (*dots)[{{ turn }}], BLOCK_LINE);
  {% endfor %}
  workgroupBarrier();
  let block = four_words(block_places(ids.thread));
  workgroupBarrier();
  return block;
}

fn stage_weights(weights: mat4x4f, thread: u32) {
  let places = other_rows(0u, thread) * WEIGHT_LINE + thread / TEAM;
  {% for j in range(4) %}
  weight_quads[places[{{ j }}]] = vec2u(pack_halves(weights[{{ j }}].xy), pack_halves(weights[{{ j }}].zw));
  {% endfor %}
}

fn add_chunk(before: ChunkSums, ids: Ids) -> ChunkSums {
  var sums = before;
  {% for row in range(0, others, unit) %}
  {
    let weights = subgroupMatrixLoad<Left, col_major>(&weight_quads, {{ row }}u * WEIGHT_LINE + own_start(ids) / 4u, WEIGHT_LINE);
    {% for turn in range(sum_turns) %}
    sums[{{ turn }}] = subgroupMatrixMultiplyAccumulate(
      weights, subgroupMatrixLoad<Right, row_major>(&words, {{ row }}u * LINE + column_start({{ turn }}u, ids) / 8u, LINE), sums[{{ turn }}]);
    {% endfor %}
  }
  {% endfor %}
  return sums;
}

fn store_chunk(sums: ChunkSums, chunk: u32, factor: f32, own: Side, ids: Ids) {
  const WIDTH = 2 * DEPTH; // in quads
  {% for turn in range(sum_turns) %}
  if (dealt_start({{ turn }}u, ids) < 4u * WIDTH) {
    subgroupMatrixStore<row_major>(&words, own_start(ids) * (WIDTH + 1u) + column_start({{ turn }}u, ids) / 4u, sums[{{ turn }}], WIDTH + 1u);
  }
  {% endfor %}
  workgroupBarrier();
  for (var turn = 0u; turn < (OWN * WIDTH + THREADS - 1u) / THREADS; turn++) {
    let row = (turn * THREADS + ids.thread) / WIDTH;
    let quad = (turn * THREADS + ids.thread) % WIDTH;
    if (row < OWN && own.row + row < ROWS) {
      store_y(own.row + row, own.head * QUADS + chunk * WIDTH + quad, factor * bitcast<vec4f>(words[row * (WIDTH + 1u) + quad]));
    }
  }
  workgroupBarrier();
}

fn store_sums(sums: ptr<function, Sums>, factor: f32, own: Side, ids: Ids) {
  {% for chunk in range(chunks) %}
  store_chunk((*sums)[{{ chunk }}], {{ chunk }}u, factor, own, ids);
  {% endfor %}
}
