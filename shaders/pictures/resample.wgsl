// Resamples lines of RGBA pixels, and writes them as columns, so that two passes resize a picture.
// One thread a pixel of the result. Sizes are data, as each picture has its own.
@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
  let line = id.x;
  if (line >= sizes[0]) { return; }
  let length = sizes[1];
  let first_column = sizes[2];
  let columns = sizes[3];

  // A filter is its first pixel, its count of pixels, and their weights in fixed point.
  let at = id.y * sizes[4];
  let fraction_bits = sizes[5];
  let start = line * length + filters[at];
  var sum = vec3i(1 << (fraction_bits - 1u));
  for (var tap = 0u; tap < filters[at + 1u]; tap++) {
    let colour = (vec3u(pixels[start + tap]) >> vec3u(0u, 8u, 16u)) & vec3u(255u);
    sum += vec3i(colour) * bitcast<i32>(filters[at + 2u + tap]);
  }
  let bytes = vec3u(clamp(sum >> vec3u(fraction_bits), vec3i(0), vec3i(255)));
  turned[id.y * columns + first_column + line] = bytes.r | (bytes.g << 8u) | (bytes.b << 16u);
}
