{# What the kernels for y[m, n] = Σk x[m, k] · w[n, k] share. A workgroup makes one tile of y, in
   steps of `depth` along k. Grid z splits the steps, and each split has columns of its own in y. #}
const TILE_M = {{ tile_m }}u;
const TILE_N = {{ tile_n }}u;
const DEPTH = {{ depth }}u;
const STEPS = {{ ceil_div(ceil_div(k, depth), splits) }}u;

{% if groups is defined %}
{% include "experts/grouped.wgsl" %}
{% else %}
fn output_of(row: u32, quad: u32, split: u32) -> Output {
  const ROWS = {{ m }}u;
  const QUADS = {{ ceil_div(n, 4) }}u;
  let inside = (ROWS % TILE_M == 0u || row < ROWS) && (4u * QUADS % TILE_N == 0u || quad < QUADS);
  return Output(row, {{ first_quad }}u + split * QUADS + quad, inside);
}
{% endif %}

// A quad of y. The last tiles may reach past its edge.
struct Output { row: u32, quad: u32, inside: bool }

fn store_inside(row: u32, quad: u32, split: u32, value: vec4f) {
  let output = output_of(row, quad, split);
  if (output.inside) { store_y(output.row, output.quad, value); }
}
