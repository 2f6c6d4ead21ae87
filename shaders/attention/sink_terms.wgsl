// Each row's part of the sinks' gradient: −(the sink's share of the softmax) · dy·y.
// One thread takes four heads.
@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
  if (id.x >= {{ y.quads }}u) { return; }
  let heads = min(4u * id.x + vec4u(0u, 1u, 2u, 3u), vec4u({{ y.width - 1 }}u));
  let four = transpose(mat4x4f({% for i in range(4) %}terms(id.y, heads[{{ i }}]), {% endfor %}));
  store_y(id.y, id.x, -exp(min(sinks(0u, id.x) - four[0], vec4f())) * four[1]);
}
