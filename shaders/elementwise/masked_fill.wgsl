// y = `number` where the mask is not zero, and x elsewhere. The mask repeats. One thread a quad.
{% include "common/rows.wgsl" %}

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
  let row = row_of(id);
  if (row >= {{ y.rows }}u || id.x >= {{ y.quads }}u) { return; }
  let masked = mask(row % {{ mask.rows }}u, id.x % {{ mask.quads }}u) != vec4f();
  store_y(row, id.x, select(x(row, id.x), vec4f({{ number }}), masked));
}
