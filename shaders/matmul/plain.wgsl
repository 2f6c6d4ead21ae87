// y[m, n] = x[m, k] · w[n, k]ᵀ. Each thread makes a few 4×4 blocks of y straight from storage, so a
// loaded number serves several outputs. With no barrier, it suits a GPU made of software.
{% include "matmul/common.wgsl" %}
{% include "matmul/blocks.wgsl" %}

const N = {{ n }}u;
const K = {{ k }}u;
const BLOCKS = TILE_M / 4u; // of a thread, below each other

fn add_products(sums: ptr<function, array<mat4x4f, BLOCKS>>, weights: mat4x4f, tile: u32, k_quad: u32) {
  for (var b = 0u; b < BLOCKS; b++) { // unroll
    (*sums)[b] += weights * transpose(block_x(tile * BLOCKS + b, k_quad));
  }
}

@compute @workgroup_size(TILE_N / 4u)
fn main(@builtin(global_invocation_id) id: vec3u) {
  {{ "if (!enter(id.y)) { return; }" if groups is defined }}
  if (4u * id.x >= N) { return; }
  var sums: array<mat4x4f, BLOCKS>;
{% if w.layout.quantized and not w_transposed %}
  // A run of 16 quantized weights is decoded once, for four blocks.
  let rows = min(4u * id.x + vec4u(0u, 1u, 2u, 3u), vec4u(N - 1u));
  for (var run = 0u; run < K / 16u; run++) {
    let runs = array(w(rows.x, run), w(rows.y, run), w(rows.z, run), w(rows.w, run));
    for (var i = 0u; i < 4u; i++) {
      let weights = mat4x4f(run_quad(runs[0], i), run_quad(runs[1], i), run_quad(runs[2], i), run_quad(runs[3], i));
      add_products(&sums, transpose(weights), id.y, 4u * run + i);
    }
  }
{% else %}
  for (var k_quad = 0u; k_quad < (K + 3u) / 4u; k_quad++) {
    add_products(&sums, block_w(id.x, k_quad), id.y, k_quad);
  }
{% endif %}
  for (var b = 0u; b < BLOCKS; b++) { // unroll
    for (var i = 0u; i < 4u; i++) { store_inside(4u * (id.y * BLOCKS + b) + i, id.x, 0u, sums[b][i]); }
  }
}
