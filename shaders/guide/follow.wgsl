// Moves each slot's place past the samples that accept.wgsl will take. If the automaton was not built
// far enough to judge every token, or allowed none, a sample does not count. One thread a sequence.
{% include "guide/walk.wgsl" %}

@compute @workgroup_size(1)
fn main(@builtin(workgroup_id) id: vec3u) {
  let first = id.y * STEP_ROWS;
  let at = fields_of(first);
  if (origins[slot_of(first)] == UNGUIDED) { return; }
  var place = place_before(first);
  for (var i = 0u; i < STEP_ROWS && report[first + i] != {{ no_token }}u; i++) {
    let after = walk(slot_of(first), place, report[first + i]);
    if (slots[at + LOST + i] != 0u || after.x == DEAD) {
      report[first + i] = {{ undecided }}u;
      break;
    }
    place = after;
    if (i == slots[at + OFFERED] || report[first + i] != slots[at + DRAFT + i]) { break; }
  }
  slots[at + PLACE] = place.x;
  slots[at + PLACE + 1u] = place.y;
  for (var i = 0u; i < STEP_ROWS; i++) { slots[at + LOST + i] = 0u; }
}
