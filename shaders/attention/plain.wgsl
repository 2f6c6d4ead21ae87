// y[rows, heads, size] = softmax(scale · q·kᵀ) · v over a cache, with a running maximum in place of a table of scores.
// One thread takes one query. With no barrier, it suits a GPU made of software.
const HEADS = {{ q.width // head_size }}u;
const GROUP = {{ q.width // k.width }}u; // heads with the same keys
const QUADS = {{ head_size // 4 }}u; // of a head
{% from "attention/scoring.wgsl" import capped, sink_weight %}
{% include "attention/span.wgsl" %}

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
  let head = id.x;
  let row = id.y;
  if (head >= HEADS) { return; }
  let own = head * QUADS;
  let shared_head = head / GROUP * QUADS;
  var peak = -1e30;
  var total = 0.0;
  var mixed: array<vec4f, QUADS>;
  let last = last_key(row);
  for (var key = first_key(row); key <= last; key++) {
    let cell = place_of(row, key);
    var products = vec4f();
    for (var quad = 0u; quad < QUADS; quad++) {
      products += q(row, own + quad) * k(cell, shared_head + quad);
    }
    let score = {{ capped("dot(products, vec4f(%s))" % scale, cap, "f32") }};
    let fade = exp(min(peak - score, 0.0));
    peak = max(peak, score);
    let weight = exp(score - peak);
    total = total * fade + weight;
    for (var quad = 0u; quad < QUADS; quad++) {
      mixed[quad] = mixed[quad] * fade + weight * v(cell, shared_head + quad);
    }
  }
  {% if sinks is defined %}
  total += {{ sink_weight("head", "peak") }};
  {% endif %}
  for (var quad = 0u; quad < QUADS; quad++) { store_y(row, own + quad, mixed[quad] / total); }
}
