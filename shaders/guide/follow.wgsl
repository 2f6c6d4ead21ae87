// Moves each seat's state past the token that it drew. If the automaton was not built far enough to
// judge every token, or allowed none, the draw does not count. One thread a row.
{% include "guide/walk.wgsl" %}

@compute @workgroup_size(1)
fn main(@builtin(workgroup_id) id: vec3u) {
  let seat = seat_of(id.y);
  if (origins[seat] == UNGUIDED || report[id.y] == {{ no_token }}u) { return; }
  let after = walk(seat, report[id.y]);
  if (cursors[4u * seat + 3u] != 0u || after.x == DEAD) {
    report[id.y] = {{ undecided }}u;
    return;
  }
  cursors[4u * seat + 1u] = after.x;
  cursors[4u * seat + 2u] = after.y;
}
