// Q4_K: 256 weights in 8 groups of 32, as 16 bytes of scales and minimums and 128 of nibbles.
// Each 32 bytes hold one group in their low nibbles and the next in their high ones.
{% set layout = {"block_weights": 256, "block_bytes": 144, "runs_together": 4} %}
{% macro decode(data) %}
  let nibbles = {{ data }}[body + 1u + 4u * side + 2u * digits.fours + second];
  return k_quant_run(bit_field(nibbles, 4u * digits.twos, 4u), {{ data }}[body], digits);
{% endmacro %}
