// The gradient of rms.wgsl's x: with u = x · scale and g = dy · weight, y = scale (g − u mean(g u)).
// A team of `lanes` threads takes one head, and leaves its scale for elementwise/column_sums.wgsl.
{% from "common/team.wgsl" import reduction %}
{% set quads = ceil_div(size, 4) %}
{% set weighted = " * weight(0u, quad)" if weight is defined else "" %}
{{ reduction("team_sum", "sum", lanes * teams, lanes) }}

@compute @workgroup_size({{ lanes * teams }})
fn main(
  @builtin(workgroup_id) group: vec3u,
  @builtin(local_invocation_index) thread: u32,
) {
  let lane = thread % {{ lanes }}u;
  let head = group.x * {{ teams }}u + thread / {{ lanes }}u;
  let first = head * {{ quads }}u;
  let end = select(0u, {{ quads }}u, first < {{ x.quads }}u);
  var sums = vec2f(); // of x², and of g x
  for (var quad = lane; quad < end; quad += {{ lanes }}u) {
    let value = x(group.y, first + quad);
    sums += vec2f(dot(value, value), dot(value, dy(group.y, first + quad){{ weighted }}));
  }
  let means = team_sum(vec4f(sums, 0.0, 0.0), thread).xy / {{ size }}.0;
  let scale = inverseSqrt(means.x + {{ eps }});
  for (var quad = lane; quad < end; quad += {{ lanes }}u) {
    let g = dy(group.y, first + quad){{ weighted }};
    store_y(group.y, first + quad, scale * (g - x(group.y, first + quad) * scale * (scale * means.y)));
  }
  if (lane == 0u && end > 0u) { store_scales(group.y, head, vec4f(scale)); }
}
