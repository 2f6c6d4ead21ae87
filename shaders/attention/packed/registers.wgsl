// The products of tiles.wgsl in f32, as 4 × 4 blocks in registers. A word is a quad.
struct Ids { @builtin(local_invocation_index) thread: u32 }

alias Dots = mat4x4f;
alias Sums = mat4x4f; // one quad of a chunk, for each own row
const_assert DEPTH <= TEAM;

// sums + a · b, with no step but fused ones.
fn add_product(sums: mat4x4f, a: mat4x4f, b: mat4x4f) -> mat4x4f {
  return mat4x4f(add_column(sums[0], a, b[0]), add_column(sums[1], a, b[1]), add_column(sums[2], a, b[2]), add_column(sums[3], a, b[3]));
}

fn add_column(sum: vec4f, a: mat4x4f, b: vec4f) -> vec4f {
  return fma(a[3], b.wwww, fma(a[2], b.zzzz, fma(a[1], b.yyyy, fma(a[0], b.xxxx, sum))));
}

fn dot_of_words(a: vec4f, b: vec4f) -> f32 { return dot(a, b); }

fn add_dots(dots: ptr<function, Dots>, ids: Ids) {
  let own = AFTER_OTHERS + (ids.thread / TEAM * 4u + vec4u(0u, 1u, 2u, 3u)) * LINE;
  let other = other_rows(0u, ids.thread) * LINE;
  for (var word = 0u; word < DEPTH; word++) {
    *dots = add_product(*dots, transpose(four_words(own + word)), four_words(other + word));
  }
}

fn block_of(dots: ptr<function, Dots>, ids: Ids) -> mat4x4f { return *dots; }

fn stage_weights(weights: mat4x4f, thread: u32) {
  for (var j = 0u; j < 4u; j++) { words[block_places(thread)[j]] = bitcast<vec4u>(weights[j]); } // unroll
}

fn add_chunk(before: Sums, ids: Ids) -> Sums {
  var sums = before;
  for (var first = 0u; first < OTHERS; first += 4u) {
    let rows = first + vec4u(0u, 1u, 2u, 3u);
    let weights = four_words(AFTER_OTHERS + rows * TABLE_LINE + ids.thread / TEAM);
    sums = add_product(sums, four_words(rows * LINE + min(ids.thread % TEAM, DEPTH - 1u)), transpose(weights));
  }
  return sums;
}

fn store_chunk(sums: Sums, factor: f32, first_row: u32, first_quad: u32, ids: Ids) {
  if (ids.thread % TEAM >= DEPTH) { return; }
  for (var i = 0u; i < 4u; i++) { // unroll
    let row = first_row + ids.thread / TEAM * 4u + i;
    if (ROWS % OWN == 0 || row < ROWS) { store_y(row, first_quad + ids.thread % TEAM, factor * sums[i]); }
  }
}
