{# Defines round_block(row, block, place), which rounds 32 numbers of x to signed bytes. A block takes three
   words: two of bytes, then the scale and the sums of the rounded numbers: of all, and of each half. #}
{% macro rounding(x, blocks) %}
fn round_block(row: u32, block: u32, place: u32) {
  var peaks = vec4f();
  {% for i in range(8) %}
  var quad{{ i }} = vec4f();
  if ({{ "8u * block + %du < %du" % (i, x.quads) if x.quads % 8 else "true" }}) { quad{{ i }} = {{ x.name }}(row, 8u * block + {{ i }}u); }
  peaks = max(peaks, abs(quad{{ i }}));
  {% endfor %}
  let peak = max(max(max(peaks.x, peaks.y), max(peaks.z, peaks.w)), 1e-30);
  let factor = 127.0 / peak;
  var sums = vec2i();
  {% for half in range(2) %}
  var words{{ half }}: vec4u;
  {% for i in range(4) %}
  // Adding 1.5 · 2²³ rounds, and leaves the whole number in the low bits.
  words{{ half }}[{{ i }}] = pack4xU8(bitcast<vec4u>(fma(quad{{ 4 * half + i }}, vec4f(factor), vec4f(0x1.8p23f))));
  sums[{{ half }}] += dot4I8Packed(words{{ half }}[{{ i }}], 0x01010101u);
  {% endfor %}
  store_{{ blocks.name }}(row, 3u * place + {{ half }}u, words{{ half }});
  {% endfor %}
  store_{{ blocks.name }}(row, 3u * place + 2u, bitcast<vec4u>(peak / 127.0 * vec4f(1.0, f32(sums.x + sums.y), vec2f(sums))));
}
{% endmacro %}
