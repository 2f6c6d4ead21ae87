// Moves each seat's place past the draws that accept.wgsl will take. If the automaton was not built
// far enough to judge every token, or allowed none, a draw does not count. One thread a sequence.
{% include "guide/walk.wgsl" %}

@compute @workgroup_size(1)
fn main(@builtin(workgroup_id) id: vec3u) {
  let first = id.y * STEP_ROWS;
  let at = fields_of(first);
  if (origins[seat_of(first)] == UNGUIDED) { return; }
  var place = place_before(first);
  for (var i = 0u; i < STEP_ROWS && report[first + i] != {{ no_token }}u; i++) {
    let after = walk(seat_of(first), place, report[first + i]);
    if (seats[at + LOST + i] != 0u || after.x == DEAD) {
      report[first + i] = {{ undecided }}u;
      break;
    }
    place = after;
    if (i == seats[at + OFFERED] || report[first + i] != seats[at + DRAFT + i]) { break; }
  }
  seats[at + PLACE] = place.x;
  seats[at + PLACE + 1u] = place.y;
  for (var i = 0u; i < STEP_ROWS; i++) { seats[at + LOST + i] = 0u; }
}
