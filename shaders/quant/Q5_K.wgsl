// Q5_K: Q4_K with 32 more bytes before the nibbles. Their bit g is the fifth bit of group g.
{% set layout = {"block_weights": 256, "block_bytes": 176, "runs_together": 4} %}
{% macro decode(data) %}
  let high = bit_field({{ data }}[body + 1u + second], pair, 1u);
  let low = bit_field({{ data }}[body + 3u + 4u * side + 2u * digits.fours + second], 4u * digits.twos, 4u);
  return k_quant_run(low | (high << vec4u(4u)), {{ data }}[body], digits);
{% endmacro %}
