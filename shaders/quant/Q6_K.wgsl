// Q6_K: 256 weights as 128 bytes of nibbles, 64 of top two bits, a signed byte of scale for each
// run and an f16 factor; 32 stands for zero. Each half of the block holds 4 groups of 32.
{% set layout = {"block_weights": 256, "block_bytes": 210, "extra_start": 208, "extra_bytes": 2, "zero": 32, "scale_weights": 16} %}
{% macro decode(data) %}
  let low = bit_field({{ data }}[body + 4u * side + 2u * digits.twos + second], 4u * digits.fours, 4u);
  let high = bit_field({{ data }}[body + 8u + 2u * side + second], 4u * digits.fours + 2u * digits.twos, 2u);
  let scales = bitcast<i32>({{ data }}[body + 12u][2u * side + digits.fours]);
  let scale = half_value(extra[0]) * f32((scales << (24u - 16u * digits.twos - 8u * second)) >> 24u);
  return Run(low | (high << vec4u(4u)), scale, 32.0 * scale);
{% endmacro %}
