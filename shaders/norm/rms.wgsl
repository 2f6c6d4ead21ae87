// y = x / sqrt(mean(x²) + eps) · weight, over each SIZE numbers of a row: a head, or all of it.
// A team of LANES threads takes one head.
const SIZE = {{ size }}u;
const QUADS = (SIZE + 3u) / 4u;
const ROW_QUADS = {{ x.quads }}u;
const LANES = {{ lanes }}u;
const TEAMS = {{ teams }}u; // in a workgroup
{% from "common/team.wgsl" import reduction %}
{{ reduction("team_sum", "sum", lanes * teams, lanes) }}

@compute @workgroup_size(LANES * TEAMS)
fn main(
  @builtin(workgroup_id) group: vec3u,
  @builtin(local_invocation_index) thread: u32,
) {
  let lane = thread % LANES;
  let first = (group.x * TEAMS + thread / LANES) * QUADS;
  let end = select(0u, QUADS, first < ROW_QUADS);
  var squares = vec4f();
  for (var quad = lane; quad < end; quad += LANES) {
    let value = x(group.y, first + quad);
    squares += value * value;
  }
  let mean = dot(team_sum(squares, thread), vec4f(1.0)) / f32(SIZE);
  let scale = inverseSqrt(mean + {{ eps }});
  for (var quad = lane; quad < end; quad += LANES) {
    let unit = x(group.y, first + quad) * scale;
    store_y(group.y, first + quad, unit{{ " * weight(0u, quad)" if weight is defined else "" }});
  }
}
