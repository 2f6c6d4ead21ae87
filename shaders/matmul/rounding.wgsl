{# Defines round_block(row, block, place), which rounds a block of x to the signed bytes at that place. #}
{% macro rounding(x, blocks) %}
// 32 numbers take three words: two of bytes, then the scale and the sums of the rounded numbers:
// of all, and of each half.
fn round_block(row: u32, block: u32, place: u32) {
  const QUADS = {{ x.quads }}u;
  var numbers: array<vec4f, 8>;
  var peaks = vec4f();
  for (var i = 0u; i < 8u; i++) { // unroll
    if (QUADS % 8u == 0u || 8u * block + i < QUADS) { numbers[i] = {{ x.name }}(row, 8u * block + i); }
    peaks = max(peaks, abs(numbers[i]));
  }
  let peak = max(max(max(peaks.x, peaks.y), max(peaks.z, peaks.w)), 1e-30);
  let factor = vec4f(127.0 / peak);
  var sums = vec2i();
  for (var half = 0u; half < 2u; half++) { // unroll
    var bytes: vec4u;
    for (var i = 0u; i < 4u; i++) { // unroll
      // Adding 1.5 · 2²³ rounds, and leaves the whole number in the low bits.
      bytes[i] = pack4xU8(bitcast<vec4u>(fma(numbers[4u * half + i], factor, vec4f(0x1.8p23f))));
      sums[half] += dot4I8Packed(bytes[i], 0x01010101u);
    }
    store_{{ blocks.name }}(row, 3u * place + half, bytes);
  }
  store_{{ blocks.name }}(row, 3u * place + 2u, bitcast<vec4u>(peak / 127.0 * vec4f(1.0, f32(sums.x + sums.y), vec2f(sums))));
}
{% endmacro %}
