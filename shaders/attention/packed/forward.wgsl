{% include "attention/packed/tiles.wgsl" %}
{% from "attention/scoring.wgsl" import capped, sink_weight %}

// y = softmax(scale · q·kᵀ) · v, for causal sequences that lie one after another. Sums in a matrix
// unit cannot be scaled afterwards, so a first walk over the keys finds the softmax's denominators.
//   q, y: [rows, heads, size]   k, v: [rows, key heads, size]
//   softmax: [rows, heads] of (log of the denominator, 0, position, 0)
const HIDDEN = vec4f(-1e30);

fn scores_of(tile: Tile, firsts: vec4u, ids: Ids) -> mat4x4f {
  var scores = q_dot_k(tile, ids);
  for (var j = 0u; j < 4u; j++) {
    let key = vec4u(other_rows(tile.other.row, ids.thread)[j]);
    let seen = (key >= firsts) & (key <= own_rows(tile.own.row, ids.thread));
    scores[j] = select(HIDDEN, {{ capped("scores[j] * SCALE", cap) }}, seen);
  }
  return scores;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, ids: Ids) {
  let queries = Side(group.y * OWN, group.x);
  let rows = own_rows(queries.row, ids.thread);
  let places = vec4u(positions[rows.x], positions[rows.y], positions[rows.z], positions[rows.w]);
  let firsts = rows - min(places, vec4u(WINDOW - 1u));
  let first = first_key(queries.row, positions[queries.row]);
  let end = min(queries.row + OWN, ROWS);
  let last = first + (end - 1u - first) / OTHERS * OTHERS;

  var scores: mat4x4f;
  var own_peak = HIDDEN;
  var own_total = vec4f();
  for (var start = first; start < end; start += OTHERS) {
    scores = scores_of(open_tile(queries, Side(start, group.x / SHARING), ids.thread), firsts, ids);
    let peak = max(own_peak, max(max(scores[0], scores[1]), max(scores[2], scores[3])));
    own_total *= exp(own_peak - peak);
    for (var j = 0u; j < 4u; j++) { own_total += exp(scores[j] - peak); }
    own_peak = peak;
  }
  let peak = over_team(own_peak, ids.thread, false);
  var total = over_team(own_total * exp(own_peak - peak), ids.thread, true);
  {% if sinks is defined %}
  for (var i = 0u; i < 4u; i++) { total[i] += {{ sink_weight("group.x", "peak[i]") }}; }
  {% endif %}
  let log_total = peak + log(total);
  let member = ids.thread % TEAM;
  if (member < 4u) { store_softmax(rows[member], group.x, vec4f(log_total[member], 0.0, f32(places[member]), 0.0)); }

  // Back again, from the tile whose scores are still at hand.
  var sums: HeadSums;
  for (var back = 0u; back <= last - first; back += OTHERS) {
    let tile = open_tile(queries, Side(last - back, group.x / SHARING), ids.thread);
    if (back > 0u) { scores = scores_of(tile, firsts, ids); }
    for (var j = 0u; j < 4u; j++) { scores[j] = exp(scores[j] - peak) * (1.0 / total); }
    add_terms(&sums, scores, tile, ids);
  }
  store_sums(&sums, 1.0, queries, ids);
}
