// IQ4_XS: 8 groups of 32 weights as in IQ4_NL, after an f16 factor and a 6-bit scale for each group:
// first all their top two bits, then their nibbles. In a scale, 32 stands for zero.
{% from "quant/IQ4_NL.wgsl" import look_up %}
{% set layout = {"block_weights": 256, "block_bytes": 136, "extra_start": 0, "extra_bytes": 8, "zero": 128, "grid": "IQ4_NL"} %}
{% macro decode(data) %}
  let nibbles = {{ data }}[body + pair] >> vec4u(second * 4u);
{{ look_up() }}
  let six_bits = ((extra[1] >> (4u * pair)) & 15u) | (((extra[0] >> (16u + 2u * pair)) & 3u) << 4u);
  let scale = half_value(extra[0]) * (f32(six_bits) - 32.0);
  return Run(bytes, scale, 128.0 * scale);
{% endmacro %}
