// One workgroup's share of the product with the matrix a. If PAIRED, it also takes the same rows
// of b, as of a gated MLP. A chunk is what a thread loads from each of its rows in one turn.
const N = {{ part.n }}u;
const FIRST_QUAD = {{ part.first_quad }}u;
const CHUNKS = {{ part.k // 16 // runs if part.w.layout.quantized else ceil_div(part.k, 4) }}u; // in a row
const PAIRED = {{ (a != b) | lower }};

fn multiply(index: u32, first_x: u32, is_first: bool, thread: u32) {
  let quad = index * TEAMS + thread / TEAM;
  let lane = thread % LANES;
  let first_row = thread % TEAM / LANES * W_ROWS;
  let rows = min(4u * quad + first_row + vec4u(0u, 1u, 2u, 3u), vec4u(N - 1u));

  var sums_a: Sums;
  var sums_b: Sums;
  if (AHEAD == 1u) {
    let early_a = fetch_a(first_x, rows, min(lane, CHUNKS - 1u));
    let early_b = fetch_b(first_x, rows, min(lane, CHUNKS - 1u));
    prepare(first_x, 0u, is_first, thread); // while those loads travel
    if (lane < CHUNKS) {
      add_a(&sums_a, early_a, first_x, lane);
      if (PAIRED) { add_b(&sums_b, early_b, first_x, lane); }
    }
  } else {
    prepare(first_x, 0u, is_first, thread);
  }
  for (var turn = AHEAD; turn < (CHUNKS + LANES - 1u) / LANES; turn++) {
    let chunk = turn * LANES + lane;
    if (CHUNKS % LANES != 0u && chunk >= CHUNKS) { break; }
    add_a(&sums_a, fetch_a(first_x, rows, chunk), first_x, chunk);
    if (PAIRED) { add_b(&sums_b, fetch_b(first_x, rows, chunk), first_x, chunk); }
  }

  for (var round = 0u; round < ROUNDS; round++) { // unroll
    let total_a = team_total(sums_a, round, 0u, first_row, thread);
    var total_b = vec4f();
    if (PAIRED) { total_b = team_total(sums_b, round, 1u, first_row, thread); }
    let row = row_to_store(round, thread);
    if (row < X_ROWS && quad < (N + 3u) / 4u) {
      store_a(first_x + row, FIRST_QUAD + quad, total_a);
      if (PAIRED) { store_b(first_x + row, quad, total_b); }
    }
  }
}
