// y = scale · q·kᵀ for each head and key, and the lowest number where the key is hidden.
// One thread takes four keys of one query.
{% set quads = head_size // 4 %}
{% from "attention/scoring.wgsl" import capped, sink_of %}
{% include "attention/span.wgsl" %}

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
  if (id.x >= {{ y.quads }}u) { return; }
  let row = id.y;
  let head = id.x / {{ keys // 4 }}u;
  let four = id.x % {{ keys // 4 }}u * 4u + vec4u(0u, 1u, 2u, 3u);
  {% if sinks is defined %}
  // Each head has a quad more than there are keys, and its sink comes first in that.
  if (four.x == {{ keys - 4 }}u) {
    store_y(row, id.x, vec4f({{ sink_of("head") }}, vec3f(-1e30)));
    return;
  }
  {% endif %}
  let nearest = clamp(four, vec4u(first_key(row)), vec4u(last_key(row)));
  let places = places_of(row, nearest);
  let first = head / {{ q.width // k.width }}u * {{ quads }}u;
  var dots = vec4f();
  for (var quad = 0u; quad < {{ quads }}u && any(four == nearest); quad++) {
    dots += q(row, head * {{ quads }}u + quad) * mat4x4f({% for j in range(4) %}k(places[{{ j }}], first + quad), {% endfor %});
  }
  store_y(row, id.x, select(vec4f(-1e30), {{ capped("dots * %s" % scale, cap) }}, four == nearest));
}
