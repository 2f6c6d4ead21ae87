// Gives each row of a step its token: the one last sampled for its slot, or one of the draft.
// One thread a row.
{% include "sample/slot.wgsl" %}

@compute @workgroup_size(1)
fn main(@builtin(workgroup_id) id: vec3u) {
  let drafted = drafted_before(id.y);
  tokens[id.y] = slots[fields_of(id.y) + select(DRAFT + drafted - 1u, TOKEN, drafted == 0u)];
}
