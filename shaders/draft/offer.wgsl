// Adds a draft head's `guess` to the draft of each sequence that uses the head. One thread each.
{% include "sample/slot.wgsl" %}

@compute @workgroup_size(1)
fn main(@builtin(workgroup_id) id: vec3u) {
  let at = fields_of(id.y);
  if (slots[at + SOURCE] == {{ head }}u && slots[at + OFFERED] == {{ guess }}u && sampled[id.y] != {{ no_token }}u) {
    slots[at + DRAFT + {{ guess }}u] = sampled[id.y];
    slots[at + OFFERED]++;
  }
}
