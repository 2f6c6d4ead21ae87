// For each of a token's slots, its expert's part of a row of `table`. One thread a quad.
{% set quads = y.quads // routes.quads %}

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
  if (id.x >= {{ y.quads }}u) { return; }
  store_y(id.y, id.x, table(u32(routes(id.y, id.x / {{ quads }}u).x), {{ first_quad }}u + id.x % {{ quads }}u));
}
