{# What the kernels for y[m, n] = Σk x[m, k] · w[n, k] share. A workgroup makes one tile of y, in
   steps of `depth` along k. Grid z splits the steps, and each split has columns of its own in y. #}
const TILE_M = {{ tile_m }}u;
const TILE_N = {{ tile_n }}u;
const DEPTH = {{ depth }}u;
const STEPS = {{ ceil_div(ceil_div(k, depth), splits) }}u;

{% if groups is defined %}
{% include "experts/grouped.wgsl" %}
{% else %}
fn store_inside(row: u32, quad: u32, split: u32, value: vec4f) {
  const ROWS = {{ m }}u;
  const QUADS = {{ ceil_div(n, 4) }}u;
  if ((ROWS % TILE_M == 0u || row < ROWS) && (4u * QUADS % TILE_N == 0u || quad < QUADS)) {
    store_y(row, {{ first_quad }}u + split * QUADS + quad, value);
  }
}
{% endif %}
