// IQ2_XS: 256 weights as an f16 factor, 16 bits for each eight weights (nine of index in the grid,
// then seven signs), and a nibble of scale for each run. The factor moves behind the scales.
{% from "common/signs.wgsl" import signed, with_parity %}
{% set layout = {"block_weights": 256, "block_bytes": 74, "order": ((2, 74), (0, 2)), "extra_start": 64, "extra_bytes": 10, "zero": 64, "scale_weights": 16, "grid": "IQ2_XS"} %}
{% macro decode(data) %}
  let codes = vec2u({{ data }}[body + pair / 2u][pair % 2u * 2u + second]) >> vec2u(0u, 16u);
  let sizes = vec4u(IQ2_XS_grid(codes.x & 511u), IQ2_XS_grid(codes.y & 511u));
{{ with_parity("codes >> vec2u(9u)") }}
  let nibble = (({{ data }}[word][pair / 4u] >> (pair % 4u * 8u)) >> (second * 4u)) & 15u;
  let scale = half_value(extra[2]) * (0.125 + 0.25 * f32(nibble));
  return Run({{ signed("sizes", "negative", layout.zero) }}, scale, 64.0 * scale);
{% endmacro %}
