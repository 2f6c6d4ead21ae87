// IQ2_XXS: 8 groups of 32 weights after an f16 factor. A group is four bytes, each the index of
// eight sizes in the grid, then a word of four times seven signs and a nibble of scale.
{% from "common/signs.wgsl" import signed, with_parity %}
{% set layout = {"block_weights": 256, "block_bytes": 66, "extra_start": 0, "extra_bytes": 2, "zero": 64, "grid": "IQ2_XXS"} %}
{% macro decode(data) %}
  let two_groups = {{ data }}[body + pair / 2u];
  let group = select(two_groups.xy, two_groups.zw, pair % 2u == 1u);
  let index = (group.xx >> (second * 16u + vec2u(0u, 8u))) & vec2u(255u);
  let sizes = vec4u(IQ2_XXS_grid(index.x), IQ2_XXS_grid(index.y));
{{ with_parity("group.yy >> (second * 14u + vec2u(0u, 7u))") }}
  let scale = half_value(extra[0]) * (0.125 + 0.25 * f32(group.y >> 28u));
  return Run({{ signed("sizes", "negative", layout.zero) }}, scale, 64.0 * scale);
{% endmacro %}
