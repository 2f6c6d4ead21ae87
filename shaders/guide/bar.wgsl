// Sets a bit in `barred` for each token that would leave its row's grammar. One thread a token.
{% include "guide/walk.wgsl" %}

var<workgroup> bits: array<atomic<u32>, {{ threads // 32 }}>;

@compute @workgroup_size({{ threads }})
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let slot = slot_of(group.y);
  if (origins[slot] == UNGUIDED) { return; }
  let state = walk(slot, place_before(group.y), min(group.x * {{ threads }}u + thread, {{ vocab_size - 1 }}u)).x;
  if (state == DEAD || state == UNKNOWN) { atomicOr(&bits[thread / 32u], 1u << (thread % 32u)); }
  if (state == UNKNOWN) { slots[fields_of(group.y) + LOST + drafted_before(group.y)] = 1u; }
  workgroupBarrier();
  if (thread < {{ threads // 32 }}u) {
    barred[group.y * {{ barred.width }}u + group.x * {{ threads // 32 }}u + thread] = atomicLoad(&bits[thread]);
  }
}
