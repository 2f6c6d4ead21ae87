{# What the kernels for y[m, n] = Σk x[m, k] · w[n, k] share. A workgroup makes one tile of y, in
   steps of `depth` along k. Grid z splits the steps, and each split has columns of its own in y. #}
const STEPS = {{ ceil_div(ceil_div(k, depth), splits) }}u;

{% if groups is defined %}
{% include "experts/grouped.wgsl" %}
{% else %}
fn store_inside(row: u32, quad: u32, split: u32, value: vec4f) {
  if (row < {{ m }}u && quad < {{ ceil_div(n, 4) }}u) {
    store_y(row, {{ first_quad }}u + split * {{ ceil_div(n, 4) }}u + quad, value);
  }
}
{% endif %}
