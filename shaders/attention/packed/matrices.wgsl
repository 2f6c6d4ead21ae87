// The products of tiles.wgsl on the GPU's matrix units. A word is eight f16, and a chunk is whole
// units. Threads cannot see inside a matrix, so results pass through `words`.
struct Ids { @builtin(local_invocation_index) thread: u32, @builtin(subgroup_id) subgroup: u32 }

const UNIT = {{ unit }}u;
const LANES = {{ lanes }}u;
alias Left = subgroup_matrix_left<f16, UNIT, UNIT>;
alias Right = subgroup_matrix_right<f16, UNIT, UNIT>;
alias Result = subgroup_matrix_result<f32, UNIT, UNIT>;

// A subgroup has one unit of the own rows. The PEERS that have the same one divide the other rows
// among them for the dots, and the columns of a chunk for the sums.
const PEERS = THREADS / LANES / (OWN / UNIT);
const HEIGHT = OTHERS / PEERS;
const WIDTH = 8 * DEPTH / PEERS;
alias Dots = array<Result, HEIGHT / UNIT>;
alias Sums = array<Result, WIDTH / UNIT>;

const WEIGHT_LINE = OWN / 4 + 2;
var<workgroup> weight_quads: array<vec2u, OTHERS * WEIGHT_LINE>; // [OTHERS, OWN] of f16

// A browser checks the bounds of each matrix, unless the same function shows its offset's range.
{% set place %}
  let own_start = ids.subgroup / PEERS % (OWN / UNIT) * UNIT;
  let peer = ids.subgroup % PEERS;
{%- endset %}

fn dot_of_words(a: vec4u, b: vec4u) -> f32 {
  var sum = 0.0;
  for (var i = 0u; i < 4u; i++) { sum += dot(unpack2x16float(a[i]), unpack2x16float(b[i])); } // unroll
  return sum;
}

fn add_dots(dots: ptr<function, Dots>, ids: Ids) {
{{ place }}
  for (var word = 0u; word < DEPTH; word += UNIT / 8) { // unroll
    let own = subgroupMatrixLoad<Right, col_major>(&words, AFTER_OTHERS + own_start * LINE + word, LINE);
    for (var row = 0u; row < HEIGHT; row += UNIT) { // unroll
      let other = subgroupMatrixLoad<Left, row_major>(&words, (peer * HEIGHT + row) * LINE + word, LINE);
      (*dots)[row / UNIT] = subgroupMatrixMultiplyAccumulate(other, own, (*dots)[row / UNIT]);
    }
  }
}

fn block_of(dots: ptr<function, Dots>, ids: Ids) -> mat4x4f {
{{ place }}
  for (var row = 0u; row < HEIGHT; row += UNIT) { // unroll
    let at = AFTER_OTHERS + (peer * HEIGHT + row) * TABLE_LINE + own_start / 4u;
    subgroupMatrixStore<row_major>(&words, at, (*dots)[row / UNIT], TABLE_LINE);
  }
  workgroupBarrier();
  let block = four_words(block_places(ids.thread));
  workgroupBarrier();
  return block;
}

fn stage_weights(weights: mat4x4f, thread: u32) {
  let places = other_rows(0u, thread) * WEIGHT_LINE + thread / TEAM;
  for (var j = 0u; j < 4u; j++) { // unroll
    weight_quads[places[j]] = vec2u(pack_halves(weights[j].xy), pack_halves(weights[j].zw));
  }
}

fn add_chunk(before: Sums, ids: Ids) -> Sums {
{{ place }}
  var sums = before;
  for (var row = 0u; row < OTHERS; row += UNIT) { // unroll
    let weights = subgroupMatrixLoad<Left, col_major>(&weight_quads, row * WEIGHT_LINE + own_start / 4u, WEIGHT_LINE);
    for (var i = 0u; i < WIDTH / UNIT; i++) { // unroll
      let staged = subgroupMatrixLoad<Right, row_major>(&words, row * LINE + (peer * WIDTH + i * UNIT) / 8u, LINE);
      sums[i] = subgroupMatrixMultiplyAccumulate(weights, staged, sums[i]);
    }
  }
  return sums;
}

fn store_chunk(sums: Sums, factor: f32, first_row: u32, first_quad: u32, ids: Ids) {
{{ place }}
  const ACROSS = 2 * DEPTH; // in quads
  for (var i = 0u; i < WIDTH / UNIT; i++) { // unroll
    subgroupMatrixStore<row_major>(&words, own_start * (ACROSS + 1u) + (peer * WIDTH + i * UNIT) / 4u, sums[i], ACROSS + 1u);
  }
  workgroupBarrier();
  for (var first = 0u; first < OWN * ACROSS; first += THREADS) {
    let row = (first + ids.thread) / ACROSS;
    let quad = (first + ids.thread) % ACROSS;
    if (row < OWN && first_row + row < ROWS) {
      store_y(first_row + row, first_quad + quad, factor * bitcast<vec4f>(words[row * (ACROSS + 1u) + quad]));
    }
  }
  workgroupBarrier();
}
