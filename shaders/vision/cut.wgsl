// Cuts three planes of bytes into patches, row by row, each as its channels in turn. `grid` has
// the picture's rows and columns of patches. One thread a quad.
fn value(patch_index: u32, index: u32) -> f32 {
  let columns = grid[1];
  let channel = index / {{ side * side }}u;
  let row = patch_index / columns * {{ side }}u + index / {{ side }}u % {{ side }}u;
  let column = patch_index % columns * {{ side }}u + index % {{ side }}u;
  let byte = (channel * grid[0] * {{ side }}u + row) * columns * {{ side }}u + column;
  return (unpack4x8unorm(pixels[byte / 4u])[byte % 4u] - vec3f{{ mean }}[channel]) / vec3f{{ deviation }}[channel];
}

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
  if (id.x >= {{ y.quads }}u) { return; }
  store_y(id.y, id.x, vec4f({% for i in range(4) %}value(id.y, 4u * id.x + {{ i }}u), {% endfor %}));
}
