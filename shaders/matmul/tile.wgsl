// The f32 tile. Both operands of a step are staged in workgroup memory, and each thread sums a few
// 4×4 blocks of y in registers. Either operand may be stored transposed.
{% from "matmul/window.wgsl" import window %}
{% include "matmul/common.wgsl" %}

const BLOCKS_M = {{ blocks_m }}u; // of a thread
const BLOCKS_N = {{ blocks_n }}u;
const THREADS_M = TILE_M / 4u / BLOCKS_M;
const THREADS_N = TILE_N / 4u / BLOCKS_N;
const THREADS = THREADS_M * THREADS_N;
{% include "matmul/threads.wgsl" %}

// An operand is kept as 4×4 blocks of the quads that it has in storage, so staging never
// transposes. Each line is one quad longer than it needs to be, which spreads it over the banks.
{% for b, side, transposed in (x, tile_m, x_transposed), (w, tile_n, w_transposed) %}
var<workgroup> quads_{{ b.name }}: array<vec4f, DEPTH * LINE_{{ b.name }}>;
{% filter instance(b.name, operand=b.name) %}
{{ window(b, side, transposed, 4, depth, k % (depth * splits) > 0) }}
const PIECE_QUADS = {{ 4 if b.layout.quantized else 1 }}u;
const LINE = {{ side // 4 + 1 }}u;
alias Fetched = array<{{ "Run" if b.layout.quantized else "vec4f" }}, TURNS>;

// This thread's share of one step. It is zero outside the operand.
fn fetch(tile: u32, k_step: u32, thread: u32) -> Fetched {
  var fetched: Fetched;
  for (var turn = 0u; turn < TURNS; turn++) { // unroll
    let slot = turn * THREADS + thread;
    let place = place_of(tile, k_step, slot / PIECES, slot % PIECES);
    if (is_taken(slot) && place.inside) { fetched[turn] = operand(place.row, place.piece); }
  }
  return fetched;
}

fn stage(fetched: Fetched, thread: u32) {
  for (var turn = 0u; turn < TURNS; turn++) { // unroll
    let slot = turn * THREADS + thread;
    let row = slot / PIECES;
    if (is_taken(slot)) {
      for (var i = 0u; i < PIECE_QUADS; i++) { // unroll
        let quad = slot % PIECES * PIECE_QUADS + i;
        let at = row % 4u * (DEPTH / 4u) * LINE + select(quad * LINE + row / 4u, row / 4u * LINE + quad, TRANSPOSED);
        quads_{{ b.name }}[at] = {{ "run_quad(fetched[turn], i)" if b.layout.quantized else "fetched[turn]" }};
      }
    }
  }
}

// A block whose column k holds four rows or columns of y's worth. Transposing registers is free.
fn block_at(k_quad: u32, block: u32) -> mat4x4f {
  var stored: mat4x4f;
  for (var i = 0u; i < 4u; i++) { stored[i] = quads_{{ b.name }}[(i * DEPTH / 4u + k_quad) * LINE + block]; } // unroll
  if (TRANSPOSED) { return stored; }
  return transpose(stored);
}
{% endfilter %}
{% endfor %}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) any_thread: u32) {
  {{ "if (!enter(group.y)) { return; }" if groups is defined }}
  let thread = any_thread % THREADS; // its range spares the checks of bounds
  let own = place_of_thread(thread);
  var sums: array<array<vec4f, BLOCKS_N>, 4u * BLOCKS_M>;

  stage_x(fetch_x(group.y, group.z * STEPS, thread), thread);
  stage_w(fetch_w(group.x, group.z * STEPS, thread), thread);
  workgroupBarrier();
  for (var turn = 0u; turn < STEPS; turn++) {
    let next_step = group.z * STEPS + min(turn + 1u, STEPS - 1u);
    let next_x = fetch_x(group.y, next_step, thread); // these loads travel while the sums are made
    let next_w = fetch_w(group.x, next_step, thread);
    for (var k_quad = 0u; k_quad < DEPTH / 4u; k_quad++) { // unroll
      var ws: array<mat4x4f, BLOCKS_N>;
      for (var n = 0u; n < BLOCKS_N; n++) { ws[n] = block_at_w(k_quad, n * THREADS_N + own.y); } // unroll
      for (var block = 0u; block < BLOCKS_M; block++) { // unroll
        let xs = block_at_x(k_quad, block * THREADS_M + own.x);
        for (var k = 0u; k < 4u; k++) { // unroll
          for (var m = 4u * block; m < 4u * block + 4u; m++) { // unroll
            for (var n = 0u; n < BLOCKS_N; n++) { sums[m][n] = fma(vec4f(xs[k][m % 4u]), ws[n][k], sums[m][n]); } // unroll
          }
        }
      }
    }
    workgroupBarrier();
    stage_x(next_x, thread);
    stage_w(next_w, thread);
    workgroupBarrier();
  }

  for (var m = 0u; m < 4u * BLOCKS_M; m++) { // unroll
    let row = group.y * TILE_M + 4u * (m / 4u * THREADS_M + own.x) + m % 4u;
    for (var n = 0u; n < BLOCKS_N; n++) { // unroll
      store_inside(row, group.x * (TILE_N / 4u) + n * THREADS_N + own.y, group.z, sums[m][n]);
    }
  }
}
