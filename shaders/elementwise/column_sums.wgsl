// The sum of each column of x. One thread a quad. Grid z deals the rows out, and add_splits.wgsl
// adds their sums in a fixed order.
@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
  if (id.x >= {{ x.quads }}u) { return; }
  var sum = vec4f();
  for (var row = id.z; row < {{ x.rows }}u; row += {{ splits }}u) { sum += x(row, id.x); }
  store_y(0u, id.z * {{ x.quads }}u + id.x, sum);
}
