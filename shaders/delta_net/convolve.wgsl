// y = silu(each channel's last four inputs · its four taps). The three inputs before the first row
// come from a slot of `history`. A thread takes `steps` rows of one quad.
{# LFM2 has three taps, and no SiLU. #}
{% set before = taps.width - 1 %}
{% include "delta_net/route.wgsl" %}

// The span's input `row` − {{ before }}.
fn earlier(way: Route, origin: u32, row: u32, quad: u32) -> vec4f {
  if (row >= {{ before }}u) { return x(origin + row - {{ before }}u, quad); }
  if (way.source == NO_SLOT) { return vec4f(); }
  return history(way.source, (way.replayed + row) * {{ x.quads }}u + quad);
}

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
  let quad = id.x;
  if (quad >= {{ x.quads }}u) { return; }
  let w = transpose(mat4x4f({% for i in range(4) %}taps(4u * quad + {{ i }}u, 0u), {% endfor %}));
  var span = 0u;
  var origin = 0u;
  var way = route_of(0u);
  for (var row = id.y * {{ steps }}u; row < (id.y + 1u) * {{ steps }}u; row++) {
    while (row >= origin + way.rows) {
      origin += way.rows;
      span++;
      if (span == {{ spans }}u || way.rows == 0u) { return; }
      way = route_of(span);
    }
    let inputs = mat4x4f({% for i in range(4) %}{{ "earlier(way, origin, row - origin + %du, quad)" % i if i <= before else "vec4f()" }}, {% endfor %});
    let sum = w[0] * inputs[0] + w[1] * inputs[1] + w[2] * inputs[2] + w[3] * inputs[3];
    store_y(row, quad, {{ "sum / (1.0 + exp(min(-sum, vec4f(80.0))))" if silu else "sum" }});
    let slot = slot_after(way, row - origin + 1u);
    if (slot != NO_SLOT) {
      {% for back in range(before) %}
      store_history(slot, {{ back * x.quads }}u + quad, inputs[{{ back + 1 }}]);
      {% endfor %}
    }
    if (row - origin >= sure_rows(way)) { // a drafted row's note is its input
      store_history(way.last, ({{ before }}u + row - origin - sure_rows(way)) * {{ x.quads }}u + quad, inputs[{{ before }}]);
    }
  }
}
