// The products of tiles.wgsl in f32, as 4 × 4 blocks in registers. A word is a quad.
struct Ids { @builtin(local_invocation_index) thread: u32 }

const TURNS = (QUADS + TEAM - 1) / TEAM; // the quads of a head are dealt out to the team
alias Dots = mat4x4f;
alias Sums = array<mat4x4f, TURNS>; // a quad for each own row

// sums + a · b, with no step but fused ones.
fn add_product(sums: mat4x4f, a: mat4x4f, b: mat4x4f) -> mat4x4f {
  return mat4x4f(add_column(sums[0], a, b[0]), add_column(sums[1], a, b[1]), add_column(sums[2], a, b[2]), add_column(sums[3], a, b[3]));
}

fn add_column(sum: vec4f, a: mat4x4f, b: vec4f) -> vec4f {
  return fma(a[3], b.wwww, fma(a[2], b.zzzz, fma(a[1], b.yyyy, fma(a[0], b.xxxx, sum))));
}

fn dot_of_words(a: vec4f, b: vec4f) -> f32 { return dot(a, b); }

fn add_dots(dots: ptr<function, Dots>, ids: Ids) {
  let own = (ids.thread / TEAM * 4u + vec4u(0u, 1u, 2u, 3u)) * LINE;
  let other = other_rows(OWN, ids.thread) * LINE;
  for (var word = 0u; word < DEPTH; word++) {
    *dots = add_product(*dots, transpose(four_words(own + word)), four_words(other + word));
  }
}

fn block_of(dots: ptr<function, Dots>, ids: Ids) -> mat4x4f { return *dots; }

// The weights of the rows from `end` on are 0.
fn add_terms(sums: ptr<function, Sums>, weights: mat4x4f, other: Side, end: u32, ids: Ids) {
  let places = block_places(ids.thread);
  for (var j = 0u; j < 4u; j++) { words[places[j]] = bitcast<vec4u>(weights[j]); }
  workgroupBarrier();
  for (var first = 0u; first < min(OTHERS, end - other.row); first += 4u) {
    let four = first + vec4u(0u, 1u, 2u, 3u);
    let by_own_row = transpose(four_words(four * BLOCK_LINE + ids.thread / TEAM));
    let rows = min(other.row + four, vec4u(ROWS - 1u));
    for (var turn = 0u; turn < TURNS; turn++) {
      let quad = other.head * QUADS + min(turn * TEAM + ids.thread % TEAM, QUADS - 1u);
      let quads = mat4x4f({{ term }}(rows.x, quad), {{ term }}(rows.y, quad), {{ term }}(rows.z, quad), {{ term }}(rows.w, quad));
      (*sums)[turn] = add_product((*sums)[turn], quads, by_own_row);
    }
  }
  workgroupBarrier();
}

fn store_sums(sums: ptr<function, Sums>, factor: f32, own: Side, ids: Ids) {
  for (var turn = 0u; turn < TURNS; turn++) {
    let quad = turn * TEAM + ids.thread % TEAM;
    for (var i = 0u; i < 4u; i++) {
      let row = own.row + ids.thread / TEAM * 4u + i;
      if (row < ROWS && quad < QUADS) { store_y(row, own.head * QUADS + quad, factor * (*sums)[turn][i]); }
    }
  }
}
