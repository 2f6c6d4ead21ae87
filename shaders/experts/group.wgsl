// Sorts the pairs of a token and a slot by expert, into tiles of `tile_m` rows that each have one
// expert. `groups` gets each tile's expert, and then each row's pair. What is left over is NONE.
// One workgroup does it all. The others are launched only so that it can count the live tokens.
{% set slots = routes.quads %}
const NONE = 0xffffffffu;
var<workgroup> counts: array<atomic<u32>, {{ experts }}>;
var<workgroup> next_rows: array<atomic<u32>, {{ experts }}>;

fn expert_of(pair: u32) -> u32 {
  return u32(routes(pair / {{ slots }}u, pair % {{ slots }}u).x);
}

fn tiles_of(expert: u32) -> u32 {
  return (atomicLoad(&counts[expert]) + {{ tile_m - 1 }}u) / {{ tile_m }}u;
}

@compute @workgroup_size({{ threads }})
fn main(
  @builtin(workgroup_id) group: vec3u,
  @builtin(num_workgroups) grid: vec3u,
  @builtin(local_invocation_index) thread: u32,
) {
  if (group.y > 0u) { return; }
  let pairs = grid.y * {{ slots }}u;
  for (var pair = thread; pair < pairs; pair += {{ threads }}u) { atomicAdd(&counts[expert_of(pair)], 1u); }
  for (var at = thread; at < {{ groups.width }}u; at += {{ threads }}u) { groups[at] = NONE; }
  storageBarrier();
  workgroupBarrier();
  for (var expert = thread; expert < {{ experts }}u; expert += {{ threads }}u) {
    var first = 0u;
    for (var earlier = 0u; earlier < expert; earlier++) { first += tiles_of(earlier); }
    for (var tile = 0u; tile < tiles_of(expert); tile++) { groups[first + tile] = expert; }
    atomicStore(&next_rows[expert], first * {{ tile_m }}u);
  }
  workgroupBarrier();
  for (var pair = thread; pair < pairs; pair += {{ threads }}u) {
    groups[{{ tiles }}u + atomicAdd(&next_rows[expert_of(pair)], 1u)] = pair;
  }
}
