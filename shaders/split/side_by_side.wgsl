// Each row of y is that of `left`, and then that of `right`. One thread a quad of y.

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
  if (id.x < {{ left.quads }}u) {
    store_y(id.y, id.x, left(id.y, id.x));
  } else if (id.x < {{ y.quads }}u) {
    store_y(id.y, id.x, right(id.y, id.x - {{ left.quads }}u));
  }
}
