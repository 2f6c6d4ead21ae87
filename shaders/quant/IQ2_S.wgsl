// IQ2_S: 256 weights as an f16 factor, a byte of index in the grid for each eight weights, 32 bytes
// of signs, two more bits for each index, and a nibble of scale for each run.
{% from "common/signs.wgsl" import signed, spread %}
{% set layout = {"block_weights": 256, "block_bytes": 82, "extra_start": 0, "extra_bytes": 2, "zero": 64, "scale_weights": 16, "grid": "IQ2_S"} %}
{% macro decode(data) %}
  let low = {{ data }}[body + pair / 4u][pair % 4u] >> (second * 16u);
  let signs = {{ data }}[body + 2u + pair / 4u][pair % 4u] >> (second * 16u);
  let last = {{ data }}[body + 4u];
  let nibbles = (select(last.xz, last.yw, pair >= 4u) >> vec2u(run % 8u * 4u)) & vec2u(15u);
  let index = (vec2u(low, low >> 8u) & vec2u(255u)) | ((nibbles.xx << vec2u(8u, 6u)) & vec2u(0x300u));
  let sizes = vec4u(IQ2_S_grid(index.x), IQ2_S_grid(index.y));
  let negative = {{ spread("signs") }};
  let scale = half_value(extra[0]) * (0.125 + 0.25 * f32(nibbles.y));
  return Run({{ signed("sizes", "negative", layout.zero) }}, scale, 64.0 * scale);
{% endmacro %}
