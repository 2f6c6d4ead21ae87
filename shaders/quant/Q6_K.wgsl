// Q6_K: 256 weights as 128 bytes of nibbles, 64 of top two bits, a signed byte of scale for each
// run and an f16 factor; 32 stands for zero. Each half of the block holds 4 groups of 32.
{% set layout = {"block_weights": 256, "block_bytes": 210, "extra_start": 208, "extra_bytes": 2, "zero": 32, "scale_weights": 16} %}
{% macro decode(data) %}
  let side = pair / 4u;
  let group = pair % 4u;
  let low = bit_field({{ data }}[body + side * 4u + pair % 2u * 2u + second], group / 2u * 4u, 4u);
  let high = bit_field({{ data }}[body + 8u + side * 2u + second], group * 2u, 2u);
  let scales = bitcast<i32>({{ data }}[body + 12u][pair / 2u]);
  let scale = half_value(extra[0]) * f32((scales << (24u - run % 4u * 8u)) >> 24u);
  return Run(low | (high << vec4u(4u)), scale, 32.0 * scale);
{% endmacro %}
