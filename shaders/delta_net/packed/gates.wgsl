// A quad for each row and head, in the order of `Gate`. One thread each.
{% include "common/rows.wgsl" %}
{% include "delta_net/packed/depth.wgsl" %}

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
  let head = id.x;
  let row = row_of(id);
  if (head >= {{ gates.quads }}u || row >= {{ gates.rows }}u) { return; }
  let at = head / 4u;
  let given = transpose(mat4x4f(beta(row, at), alpha(row, at), alpha_bias(0u, at), rate(0u, at)))[head % 4u];
  let time = given.y + given.z;
  let softplus = max(time, 0.0) + log(1.0 + exp(-abs(time)));
  let sigmoids = 1.0 / (1.0 + exp(min(-vec2f(given.x, time), vec2f(80.0))));
  let goes_on = f32(depth(row) > 0u);
  store_gates(row, head, vec4f(goes_on * exp(given.w * softplus), sigmoids.x, given.w * sigmoids.y, goes_on));
}
