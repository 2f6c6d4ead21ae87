// forward.wgsl and backward.wgsl with no barrier: one thread for each row of a head. Its result is a
// weighted sum of the rows of `term`, which is v for y, k for dq, q for dk, and dy for dv.
{% from "attention/scoring.wgsl" import capped, sink_weight %}
const ROWS = {{ q.rows }}u;
const WINDOW = {{ window or q.rows }}u;
const SHARING = {{ q.width // k.width }}u;
const SCALE = {{ scale }}f;
const QUADS = {{ head_size // 4 }}u;

fn first_key(row: u32, position: u32) -> u32 { return row - min(position, WINDOW - 1u); }

fn score_of(query: u32, key: u32, head: u32) -> f32 {
  var sum = vec4f();
  for (var i = 0u; i < QUADS; i++) { sum += q(query, head * QUADS + i) * k(key, head / SHARING * QUADS + i); }
  return {{ capped("dot(sum, vec4f(SCALE))", cap, "f32") }};
}

{% if term != "v" %}
fn weight_of(query: u32, key: u32, head: u32, row_terms: vec4f) -> f32 {
  let score = score_of(query, key, head);
  let share = exp(min(score - row_terms.x, 1.0));
  {% if term == "dy" %}
  return share;
  {% else %}
  var gain = 0.0;
  for (var i = 0u; i < QUADS; i++) { gain += dot(dy(query, head * QUADS + i), v(key, head / SHARING * QUADS + i)); }
  return SCALE * share * (gain - row_terms.y){{ " * (1.0 - score * score / %s)" % cap ** 2 if cap }};
  {% endif %}
}
{% endif %}

var<private> sums: array<vec4f, QUADS>;

fn add_term(fade: f32, weight: f32, row: u32, head: u32) {
  for (var i = 0u; i < QUADS; i++) { sums[i] = fade * sums[i] + weight * {{ term }}(row, head * QUADS + i); }
}

@compute @workgroup_size(1, {{ own }})
fn main(@builtin(global_invocation_id) id: vec3u) {
  let head = id.x;
  let row = id.y;
  if (row >= ROWS) { return; }
  var total = 1.0; // only a softmax has another, and its first key fades this away
  var place = head;
{% if term == "v" %}
  var peak = -1e30;
  for (var key = first_key(row, positions[row]); key <= row; key++) {
    let score = score_of(row, key, head);
    let fade = exp(min(peak - score, 0.0));
    peak = max(peak, score);
    total = fade * total + exp(score - peak);
    add_term(fade, exp(score - peak), key, head / SHARING);
  }
  {{ "total += %s;" % sink_weight("head", "peak") if sinks is defined }}
  store_softmax(row, head, vec4f(peak + log(total), 0.0, f32(positions[row]), 0.0));
{% elif term == "k" %}
  var own = softmax(row, head);
  for (var i = head * QUADS; i < (head + 1u) * QUADS; i++) { own.y += dot(dy(row, i), attended(row, i)); }
  store_terms(row, head, own);
  for (var key = first_key(row, u32(own.z)); key <= row; key++) {
    add_term(1.0, weight_of(row, key, head, own), key, head / SHARING);
  }
{% else %}
  for (var query = row; query < ROWS && first_key(query, u32(terms(query, head).z)) <= row; query++) {
    add_term(1.0, weight_of(query, row, head, terms(query, head)), query, head);
  }
  place = head % SHARING * {{ k.width // head_size }}u + head / SHARING;
{% endif %}
  for (var i = 0u; i < QUADS; i++) { store_y(row, place * QUADS + i, sums[i] / total); }
}
