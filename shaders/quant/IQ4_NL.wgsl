// IQ4_NL: laid out as Q4_0, but a nibble picks one of 16 levels, which lie closer together near zero.
{% set layout = {"block_weights": 32, "block_bytes": 18, "extra_start": 0, "extra_bytes": 2, "zero": 128, "grid": "IQ4_NL"} %}
{% set levels = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113] %}

{# Defines `bytes`: the level of the low nibble in each of the 16 bytes of `nibbles`, plus 128. The
   grid has the levels of two nibbles at once, which the product brings together in bytes 1 and 3. #}
{% macro look_up() %}
  let twos = bit_field(nibbles, 0u, 4u) * 0x110u;
  let bytes = vec4u(0x80808080u) ^ vec4u(
  {% for i in range(4) %}
    IQ4_NL_grid((twos[{{ i }}] >> 8u) & 255u) + (IQ4_NL_grid(twos[{{ i }}] >> 24u) << 16u),
  {% endfor %}
  );
{% endmacro %}

{% macro decode(data) %}
  let nibbles = {{ data }}[body] >> vec4u(4u * second);
{{ look_up() }}
  let scale = half_value(extra[0]);
  return Run(bytes, scale, 128.0 * scale);
{% endmacro %}
