// Adds a draft head's `guess` to the draft of each sequence that uses the head. One thread each.
{% include "sample/seat.wgsl" %}

@compute @workgroup_size(1)
fn main(@builtin(workgroup_id) id: vec3u) {
  let at = fields_of(id.y);
  if (seats[at + SOURCE] == {{ head }}u && seats[at + OFFERED] == {{ guess }}u && drawn[id.y] != {{ no_token }}u) {
    seats[at + DRAFT + {{ guess }}u] = drawn[id.y];
    seats[at + OFFERED]++;
  }
}
