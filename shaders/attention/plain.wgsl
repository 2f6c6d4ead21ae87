// y = softmax(scale · q·kᵀ) · v over a cache, with a running maximum in place of a table of scores.
// One thread takes one query. With no barrier, it suits a GPU made of software.
{% set quads = head_size // 4 %}
{% from "attention/scoring.wgsl" import capped, sink_weight %}
{% include "attention/span.wgsl" %}

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
  let head = id.x;
  let row = id.y;
  if (head >= {{ q.width // head_size }}u) { return; }
  let own = head * {{ quads }}u;
  let shared_head = head / {{ q.width // k.width }}u * {{ quads }}u;
  var peak = -1e30;
  var total = 0.0;
  var mixed: array<vec4f, {{ quads }}>;
  let last = last_key(row);
  for (var key = first_key(row); key <= last; key++) {
    let slot = place_of(row, key);
    var products = vec4f();
    for (var quad = 0u; quad < {{ quads }}u; quad++) {
      products += q(row, own + quad) * k(slot, shared_head + quad);
    }
    let score = {{ capped("dot(products, vec4f(%s))" % scale, cap, "f32") }};
    let fade = exp(min(peak - score, 0.0));
    peak = max(peak, score);
    let weight = exp(score - peak);
    total = total * fade + weight;
    for (var quad = 0u; quad < {{ quads }}u; quad++) {
      mixed[quad] = mixed[quad] * fade + weight * v(slot, shared_head + quad);
    }
  }
  {% if sinks is defined %}
  total += {{ sink_weight("head", "peak") }};
  {% endif %}
  for (var quad = 0u; quad < {{ quads }}u; quad++) { store_y(row, own + quad, mixed[quad] / total); }
}
