// Q3_K: 256 weights as 32 bytes of third bits, 64 of two bits as in Q2_K, a 6-bit scale for each run
// and an f16 factor; 4 stands for zero, as 32 does in a scale. The scales' top two bits come last.
{% set layout = {"block_weights": 256, "block_bytes": 110, "extra_start": 96, "extra_bytes": 14, "zero": 4, "scale_weights": 16} %}
{% macro decode(data) %}
  let high = bit_field({{ data }}[body + run % 2u], run / 2u, 1u);
  let low = bit_field({{ data }}[body + 2u + run / 8u * 2u + run % 2u], run / 2u % 4u * 2u, 2u);
  let nibble = (select(extra[0], extra[1], (run & 4u) != 0u) >> (run % 4u * 8u + run / 8u * 4u)) & 15u;
  let top = (extra[2] >> (run % 4u * 8u + run / 4u * 2u)) & 3u;
  let scale = half_value(extra[3]) * (f32(nibble | (top << 4u)) - 32.0);
  return Run(low | (high << vec4u(2u)), scale, 4.0 * scale);
{% endmacro %}
