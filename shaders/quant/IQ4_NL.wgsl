// IQ4_NL: laid out as Q4_0, but a nibble picks one of 16 levels, which lie closer together near zero.
{% set layout = {"block_weights": 32, "block_bytes": 18, "extra_start": 0, "extra_bytes": 2, "zero": 128} %}
{% set levels = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113] %}

{# Defines `bytes`: the level of each of 16 `nibbles`, plus 128, four to a word. A nibble's two low
   bits give a level from each quarter of the table by sums, and its high bits choose among those. #}
{% macro look_up() %}
  let odd = bit_field(nibbles, 0u, 1u);
  let two = bit_field(nibbles, 1u, 1u);
  let three = odd & two;
  {% for a, b, c, d in levels | batch(4) %}
  let quarter{{ loop.index0 }} = {{ (a + 128) * 0x01010101 }}u + odd * {{ b - a }}u + two * {{ c - a }}u + three * {{ (d - c - b + a) % 2**32 }}u;
  {% endfor %}
  let four = bit_field(nibbles, 2u, 1u) * 255u;
  let eight = bit_field(nibbles, 3u, 1u) * 255u;
  let bytes = (((quarter0 & ~four) | (quarter1 & four)) & ~eight) | (((quarter2 & ~four) | (quarter3 & four)) & eight);
{% endmacro %}

{% macro decode(data) %}
  let nibbles = {{ data }}[body] >> vec4u(4u * run);
{{ look_up() }}
  let scale = half_value(extra[0]);
  return Run(bytes, scale, 128.0 * scale);
{% endmacro %}
