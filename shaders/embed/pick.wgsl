// y[row] = x[row, ids[row]]. Backwards, x[row] goes to that place of y, among zeros.
// One thread a quad of y.
{% include "common/rows.wgsl" %}

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) thread: vec3u) {
  let row = row_of(thread);
  if (row >= {{ y.rows }}u || thread.x >= {{ y.quads }}u) { return; }
  let id = ids[row];
{% if backwards %}
  let named = 4u * thread.x + vec4u(0u, 1u, 2u, 3u) == vec4u(id);
  store_y(row, thread.x, select(vec4f(), x(row, 0u).xxxx, named));
{% else %}
  store_y(row, 0u, vec4f(x(row, id / 4u)[id % 4u]));
{% endif %}
}
