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

@compute @workgroup_size(2 * LANES)
fn main(@builtin(workgroup_id) group: vec3u, ids: Ids) {
  let subgroup = {{ "thread_of(ids) / LANES" if may_be_wider else "ids.subgroup" }};
  let lane = ids.lane{{ " % LANES" if may_be_wider }};
  let row = (group.y * LANES + lane) * 2u;
  let first_column = (2u * group.x + subgroup) * 32u;
  {% for quad in range(8) %}
  var upper{{ quad }} = vec4f();
  var lower{{ quad }} = vec4f();
  {% endfor %}
  for (var turn = 0u; turn < STEPS; turn++) {
    let run = group.z * STEPS + turn;
    let upper_x = x_sixteen(row, run);
    let lower_x = x_sixteen(row + 1u, run);
    {% for column in range(32) %}
    {% if column % lanes == 0 %}
    let mine{{ column // lanes }} = w_sixteen(first_column + {{ column }}u + lane, run);
    {% endif %}
    {% for i in range(4) %}
    {
      let weights = subgroupShuffle(mine{{ column // lanes }}[{{ i }}], {{ "ids.lane - lane + " if may_be_wider }}{{ column % lanes }}u);
      upper{{ column // 4 }}[{{ column % 4 }}] += dot(upper_x[{{ i }}], weights);
      lower{{ column // 4 }}[{{ column % 4 }}] += dot(lower_x[{{ i }}], weights);
    }
    {% endfor %}
    {% endfor %}
  }
  {% for quad in range(8) %}
  store_inside(row, first_column / 4u + {{ quad }}u, group.z, upper{{ quad }});
  store_inside(row + 1u, first_column / 4u + {{ quad }}u, group.z, lower{{ quad }});
  {% endfor %}
}
