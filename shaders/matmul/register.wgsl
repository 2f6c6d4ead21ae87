// The register tile: no workgroup memory and no barrier. A thread sums 2 × 32 outputs, and keeps
// its two rows of x in its own registers. The lanes of a subgroup decode 32 rows of w between them,
// and pass them round by shuffles. Two subgroups of 32 make a tile of 64 × 64.
enable subgroups;
{% from "common/team.wgsl" import numbering %}
{% from "matmul/runs.wgsl" import sixteen %}
{% include "matmul/common.wgsl" %}

{{ numbering(lanes, may_be_wider) }}
{{ sixteen(x) }}
{{ sixteen(w) }}
const LANES = {{ lanes }}u;
const MAY_BE_WIDER = {{ may_be_wider | lower }}; // if so, a real subgroup may hold both of ours

@compute @workgroup_size(2 * LANES)
fn main(@builtin(workgroup_id) group: vec3u, ids: Ids) {
  let subgroup = select(ids.subgroup, thread_of(ids) / LANES, MAY_BE_WIDER);
  let lane = select(ids.lane, ids.lane % LANES, MAY_BE_WIDER);
  let first_lane = select(0u, ids.lane - lane, MAY_BE_WIDER);
  let row = (group.y * LANES + lane) * 2u;
  let first_column = (2u * group.x + subgroup) * 32u;
  var upper: array<vec4f, 8>;
  var lower: array<vec4f, 8>;
  for (var turn = 0u; turn < STEPS; turn++) {
    let run = group.z * STEPS + turn;
    let upper_x = x_sixteen(row, run);
    let lower_x = x_sixteen(row + 1u, run);
    for (var first = 0u; first < 32u; first += LANES) { // unroll
      let mine = w_sixteen(first_column + first + lane, run);
      for (var column = first; column < first + LANES; column++) { // unroll
        for (var i = 0u; i < 4u; i++) { // unroll
          let weights = subgroupShuffle(mine[i], first_lane + (column - first));
          upper[column / 4u][column % 4u] += dot(upper_x[i], weights);
          lower[column / 4u][column % 4u] += dot(lower_x[i], weights);
        }
      }
    }
  }
  for (var quad = 0u; quad < 8u; quad++) { // unroll
    store_inside(row, first_column / 4u + quad, group.z, upper[quad]);
    store_inside(row + 1u, first_column / 4u + quad, group.z, lower[quad]);
  }
}
