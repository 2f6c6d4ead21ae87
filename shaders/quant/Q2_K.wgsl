// Q2_K: 256 weights as a byte for each run (a nibble of scale, then one of minimum), 64 bytes of
// two bits and two f16 factors. Each 32 of those bytes hold 4 groups of 32.
{% set layout = {"block_weights": 256, "block_bytes": 84, "extra_start": 80, "extra_bytes": 4, "scale_weights": 16} %}
{% macro decode(data) %}
  let codes = bit_field({{ data }}[body + 1u + run / 8u * 2u + run % 2u], run / 2u % 4u * 2u, 2u);
  let nibbles = {{ data }}[body][run / 4u] >> (run % 4u * 8u);
  return Run(codes, half_value(extra[0]) * f32(nibbles & 15u), half_value(extra[0] >> 16u) * f32((nibbles >> 4u) & 15u));
{% endmacro %}
