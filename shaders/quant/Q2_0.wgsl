// Q2_0: 64 weights as an f16 scale and two bits each, lowest first; 1 stands for zero.
{% set layout = {"block_weights": 64, "block_bytes": 18, "extra_start": 0, "extra_bytes": 2, "zero": 1} %}
{% macro decode(data) %}
  let fours = (vec4u({{ data }}[body][run]) >> vec4u(0u, 8u, 16u, 24u)) & vec4u(255u);
  // Two products move pair i of each four to byte i.
  let codes = (((fours * 0x1001u) & vec4u(0x000f000fu)) * 0x41u) & vec4u(0x03030303u);
  let scale = half_value(extra[0]);
  return Run(codes, scale, scale);
{% endmacro %}
