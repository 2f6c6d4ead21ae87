// As append.wgsl, for a cache in Q8_0: each 32 numbers become signed bytes and an f16 scale.
// One thread takes two such blocks, since their scales share a word.
{% from "attention/table.wgsl" import is_live, place, cell_of %}
@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
  if (16u * id.x >= {{ x.quads }}u || !({{ is_live(positions, "id.y") }})) { return; }
  let row = {{ place(cache, ring, pages, positions, "id.y", cell_of(positions, "id.y")) }};
  var scales = vec2f();
  for (var half = 0u; half < 2u && 16u * id.x + 8u * half < {{ x.quads }}u; half++) {
    let first = 16u * id.x + 8u * half;
    var peaks = vec4f(1e-30);
    for (var quad = first; quad < first + 8u; quad++) { peaks = max(peaks, abs(x(id.y, quad))); }
    let peak = max(max(peaks.x, peaks.y), max(peaks.z, peaks.w));
    for (var quad = first; quad < first + 8u; quad++) {
      store_cache_bytes(row, quad, pack4x8snorm(x(id.y, quad) / peak));
    }
    scales[half] = peak / 127.0;
  }
  store_cache_scales(row, id.x, pack_halves(scales));
}
