// Sorts the pairs of a token and a slot by expert, into tiles of TILE rows that each have one
// expert. `groups` gets each tile's expert, and then each row's pair. What is left over is NONE.
// One workgroup does it all. The others are launched only so that it can count the live tokens.
const THREADS = {{ threads }}u;
const EXPERTS = {{ experts }}u;
const SLOTS = {{ routes.quads }}u; // experts of each token
const TILE = {{ tile_m }}u;
const NONE = 0xffffffffu;
var<workgroup> counts: array<atomic<u32>, EXPERTS>;
var<workgroup> next_rows: array<atomic<u32>, EXPERTS>;

fn expert_of(pair: u32) -> u32 {
  return u32(routes(pair / SLOTS, pair % SLOTS).x);
}

fn tiles_of(expert: u32) -> u32 {
  return (atomicLoad(&counts[expert]) + TILE - 1u) / TILE;
}

@compute @workgroup_size(THREADS)
fn main(
  @builtin(workgroup_id) group: vec3u,
  @builtin(num_workgroups) grid: vec3u,
  @builtin(local_invocation_index) thread: u32,
) {
  if (group.y > 0u) { return; }
  let pairs = grid.y * SLOTS;
  for (var pair = thread; pair < pairs; pair += THREADS) { atomicAdd(&counts[expert_of(pair)], 1u); }
  for (var at = thread; at < {{ groups.width }}u; at += THREADS) { groups[at] = NONE; }
  storageBarrier();
  workgroupBarrier();
  for (var expert = thread; expert < EXPERTS; expert += THREADS) {
    var first = 0u;
    for (var earlier = 0u; earlier < expert; earlier++) { first += tiles_of(earlier); }
    for (var tile = 0u; tile < tiles_of(expert); tile++) { groups[first + tile] = expert; }
    atomicStore(&next_rows[expert], first * TILE);
  }
  workgroupBarrier();
  for (var pair = thread; pair < pairs; pair += THREADS) {
    groups[{{ tiles }}u + atomicAdd(&next_rows[expert_of(pair)], 1u)] = pair;
  }
}
