// The gradient of alpha. A row's decay scales the whole state, and all that follows is linear in
// the state and in v. So the gradient of log(decay) is the sum of y · dy − v · dv from that row to
// the end of its sequence. The thread of a sequence's last row walks it, for four heads.
{% include "common/rows.wgsl" %}
{% include "delta_net/packed/gate.wgsl" %}

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
  var row = row_of(id);
  if (id.x >= {{ y.quads }}u || row >= {{ y.rows }}u) { return; }
  if (row + 1u < {{ y.rows }}u && !gate_of(row + 1u, 0u).starts) { return; }
  let heads = min(4u * id.x + vec4u(0u, 1u, 2u, 3u), vec4u({{ gates.quads - 1 }}u));
  var sum = vec4f();
  for (; !gate_of(row, 0u).starts; row--) {
    sum += terms(row, id.x);
    store_y(row, id.x, sum * vec4f({% for i in range(4) %}gate_of(row, heads[{{ i }}]).slope, {% endfor %}));
  }
  store_y(row, id.x, vec4f()); // there was no state to decay
}
