// Python plans a step as if the drafts in flight were all accepted. This moves its rows back to
// where the sequence really is. One thread a sequence.
{% from "attention/table.wgsl" import entry %}
{% include "sample/seat.wgsl" %}

@compute @workgroup_size(1)
fn main(@builtin(workgroup_id) id: vec3u) {
  let first = id.y * STEP_ROWS;
  let at = fields_of(first);
  if (positions[first] <= seats[at + POSITION]) { return; }
  let rejected = positions[first] - seats[at + POSITION];
  for (var row = first; row < first + STEP_ROWS; row++) {
    {% for line in moved_lines %}
    {{ entry(positions, line, "row") }} -= rejected;
    {% endfor %}
  }
{% if routes is defined %}
  routes[id.y * {{ routes.width }}u + {{ replayed }}u] = seats[at + ACCEPTED];
{% endif %}
}
