// Moves a step's rows to where the sequence really is. Python plans as if the drafts in flight were
// all accepted, and writes the table only for the first step of a burst. One thread a sequence.
{% from "attention/table.wgsl" import entry %}
{% include "sample/slot.wgsl" %}

@compute @workgroup_size(1)
fn main(@builtin(workgroup_id) id: vec3u) {
  let first = id.y * STEP_ROWS;
  let at = fields_of(first);
  let way = slots[at + POSITION] - positions[first]; // backwards, it wraps around
  if (way == 0u || slots[at + POSITION] == {{ no_token }}u) { return; }
  for (var row = first; row < first + STEP_ROWS; row++) {
    {% for line in moved_lines %}
    {{ entry(positions, line, "row") }} += way;
    {% endfor %}
  }
{% if routes is defined %}
  routes[id.y * {{ routes.width }}u + {{ replayed }}u] = slots[at + ACCEPTED];
{% endif %}
}
