// Finds the longest earlier match of a sequence's last tokens, the nearest of equals, and drafts
// what followed it. One workgroup a sequence, whose threads each try some distances.
{% include "sample/slot.wgsl" %}
const KEPT = {{ history.width }}u;
const LONGEST = 32u;

var<workgroup> best: atomic<u32>; // the length of a match, and then its nearness

fn token_back(row: u32, length: u32, back: u32) -> u32 {
  return history[slot_of(row) * KEPT + (length - 1u - back) % KEPT];
}

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
  let row = id.y * STEP_ROWS;
  let at = fields_of(row);
  let length = slots[at + LENGTH];
  let reach = select(0u, min(length, KEPT), slots[at + SOURCE] == {{ ngrams }}u);
  for (var distance = 1u + thread; distance < reach; distance += 256u) {
    var matched = 0u;
    while (matched < min(LONGEST, reach - distance) && token_back(row, length, matched) == token_back(row, length, distance + matched)) {
      matched++;
    }
    if (matched > 0u) { atomicMax(&best, (matched << 16u) | (0xffffu - distance)); }
  }
  workgroupBarrier();
  let found = atomicLoad(&best);
  if (found > 0u && thread < STEP_ROWS) {
    // A match nearer than the draft is long repeats itself.
    let distance = 0xffffu - (found & 0xffffu);
    slots[at + DRAFT + thread] = token_back(row, length, distance - 1u - thread % distance);
    if (thread == 0u) { slots[at + OFFERED] = STEP_ROWS; }
  }
}
