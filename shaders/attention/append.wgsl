// Copies each live row of x to its cell in the cache. One thread a quad.
{% from "attention/table.wgsl" import is_live, place, cell_of %}
@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
  if (id.x >= {{ x.quads }}u || !({{ is_live(positions, "id.y") }})) { return; }
  let row = {{ place(cache, ring, pages, positions, "id.y", cell_of(positions, "id.y")) }};
  store_cache(row, id.x, x(id.y, id.x));
}
