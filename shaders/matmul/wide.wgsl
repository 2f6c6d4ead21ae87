// The wide tile: 32 × 128 outputs from 128 threads. The activations of a step wait in workgroup
// memory. Each thread decodes one row of w into registers, and sums one column of y.
{# variant: {"tile_m": 32, "tile_n": 128, "depth": 32, "memory": 8192} #}
{% from "matmul/runs.wgsl" import sixteen %}
{% include "matmul/common.wgsl" %}

{{ sixteen(w) }}

var<workgroup> x_tile: array<vec4f, 32 * 8>;
var<workgroup> results: array<f32, 8 * 128>;

@compute @workgroup_size(128)
fn main(
  @builtin(workgroup_id) group: vec3u,
  @builtin(local_invocation_index) thread: u32,
) {
  var sums: array<f32, 32>;
  for (var turn = 0u; turn < STEPS; turn++) {
    let k_step = group.z * STEPS + turn;
    for (var slot = thread; slot < 256u; slot += 128u) {
      let row = group.y * 32u + slot / 8u;
      let quad = k_step * 8u + slot % 8u;
      x_tile[slot] = vec4f();
      if (row < {{ m }}u && quad < {{ x.quads }}u) { x_tile[slot] = x(row, quad); }
    }
    workgroupBarrier();
    for (var run = 0u; run < 2u; run++) {
      let weights = w_sixteen(group.x * 128u + thread, 2u * k_step + run);
      for (var row = 0u; row < 32u; row++) { // unroll
        let at = 8u * row + 4u * run;
        sums[row] += dot(x_tile[at], weights[0]) + dot(x_tile[at + 1u], weights[1]) + dot(x_tile[at + 2u], weights[2]) + dot(x_tile[at + 3u], weights[3]);
      }
    }
    workgroupBarrier();
  }

  // y is stored by quads, so the columns meet in workgroup memory, eight rows at a time.
  for (var first = 0u; first < 32u; first += 8u) { // unroll
    for (var row = 0u; row < 8u; row++) { results[128u * row + thread] = sums[first + row]; } // unroll
    workgroupBarrier();
    for (var slot = thread; slot < 256u; slot += 128u) {
      let value = vec4f(results[4u * slot], results[4u * slot + 1u], results[4u * slot + 2u], results[4u * slot + 3u]);
      store_inside(group.y * 32u + first + slot / 32u, group.x * 32u + slot % 32u, group.z, value);
    }
    workgroupBarrier();
  }
}
