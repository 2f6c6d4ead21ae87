// The gradients of a weighted sum: of each slot's x, and of its weight. One workgroup a slot.
{% from "common/team.wgsl" import reduction %}
{{ reduction("team_sum", "sum", lanes, lanes, 0, "f32") }}

@compute @workgroup_size({{ lanes }})
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) lane: u32) {
  let first = group.x * {{ dy.quads }}u;
  var sum = 0.0;
  for (var quad = lane; quad < {{ dy.quads }}u; quad += {{ lanes }}u) {
    sum += dot(dy(group.y, quad), x(group.y, first + quad));
    store_dx(group.y, first + quad, dy(group.y, quad) * routes(group.y, group.x).y);
  }
  let total = team_sum(sum, lane);
  if (lane == 0u) { store_droutes(group.y, group.x, vec4f(0.0, total, 0.0, 0.0)); }
}
