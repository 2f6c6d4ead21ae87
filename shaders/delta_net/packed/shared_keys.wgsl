// The gradients of q and k, side by side: sums over the value heads that use each key head.
// One thread a quad.
{% include "common/rows.wgsl" %}
{% set quads, sharing = key_size // 4, value_heads // key_heads %}

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
  let row = row_of(id);
  if (id.x >= {{ key_heads * quads }}u || row >= {{ y.rows }}u) { return; }
  var sums = mat2x4f();
  for (var i = 0u; i < {{ sharing }}u; i++) {
    let head = id.x / {{ quads }}u {{ "* %du + i" % sharing if grouped else "+ i * %du" % key_heads }};
    let quad = head * {{ quads }}u + id.x % {{ quads }}u;
    sums += mat2x4f(dq(row, quad), dk(row, quad));
  }
  store_y(row, id.x, sums[0]);
  store_y(row, {{ key_heads * quads }}u + id.x, sums[1]);
}
