// For each row and head, the gradient of beta before its sigmoid, and y · dy − v · dv for
// decay_backward.wgsl. One thread takes four heads.
{% include "common/rows.wgsl" %}
{% include "delta_net/packed/gate.wgsl" %}
{% set quads = value_size // 4 %}

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
  let row = row_of(id);
  if (id.x >= {{ terms.quads }}u || row >= {{ terms.rows }}u) { return; }
  var betas = vec4f();
  var sums = vec4f();
  for (var i = 0u; i < 4u; i++) {
    let head = min(4u * id.x + i, {{ gates.quads - 1 }}u);
    var dots = vec2f();
    for (var quad = head * {{ quads }}u; quad < (head + 1u) * {{ quads }}u; quad++) {
      let slope = dv(row, quad);
      dots += vec2f(dot(misses(row, quad), slope), dot(outputs(row, quad), dy(row, quad)) - dot(v(row, quad), slope));
    }
    betas[i] = (1.0 - gate_of(row, head).beta) * dots.x;
    sums[i] = dots.y;
  }
  store_dbeta(row, id.x, betas);
  store_terms(row, id.x, sums);
}
