// y = each channel's last four inputs in the row's sequence · its four taps. One thread a quad.
// `backwards`, x is the gradient of that, and a row gathers from the rows that saw it.
{% set before = taps.width - 1 %}{# LFM2 has three taps #}
{% include "common/rows.wgsl" %}
{% include "delta_net/packed/depth.wgsl" %}

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
  let quad = id.x;
  let row = row_of(id);
  if (quad >= {{ x.quads }}u || row >= {{ x.rows }}u) { return; }
  let w = transpose(mat4x4f({% for i in range(4) %}taps(4u * quad + {{ i }}u, 0u), {% endfor %}));
  var sum = w[{{ before }}] * x(row, quad);
  {% for apart in range(1, taps.width) %}
  {% if backwards %}
  if (row + {{ apart }}u < {{ x.rows }}u && depth(row + {{ apart }}u) >= {{ apart }}u) {
    sum += w[{{ before - apart }}] * x(row + {{ apart }}u, quad);
  }
  {% else %}
  if (depth(row) >= {{ apart }}u) { sum += w[{{ before - apart }}] * x(row - {{ apart }}u, quad); }
  {% endif %}
  {% endfor %}
  store_y(row, quad, sum);
}
