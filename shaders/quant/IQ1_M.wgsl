// IQ1_M: the bytes of index of IQ1_S, then a nibble for each (three more bits, and the sign of its
// eighth), then four times 16 bits: three of scale for each of four runs, and a quarter of an f16 factor.
{% from "quant/IQ1_S.wgsl" import look_up %}
{% set layout = {"block_weights": 256, "block_bytes": 56, "extra_start": 48, "extra_bytes": 8, "zero": 9, "scale_weights": 16, "grid": "IQ1_S"} %}
{% macro decode(data) %}
  let nibbles = vec2u({{ data }}[body + 2u][pair / 2u]) >> (run % 4u * 8u + vec2u(0u, 4u));
{{ look_up(data, "nibbles", "nibbles & vec2u(8u)") }}
  let quarters = ((extra[0] >> 12u) & 0x000f000fu) | ((extra[1] >> 4u) & 0x0f000f00u);
  let three_bits = (select(extra[0], extra[1], pair >= 4u) >> (pair / 2u % 2u * 16u + run % 4u * 3u)) & 7u;
  let scale = half_value(quarters | (quarters >> 12u)) * (0.125 + 0.25 * f32(three_bits));
  return Run(bytes, scale, 9.0 * scale);
{% endmacro %}
