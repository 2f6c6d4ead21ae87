// IQ3_XXS: 256 weights as an f16 factor, a byte of index in the grid for each four weights, and for
// each 32 a word of signs and scale as in IQ2_XXS.
{% from "common/signs.wgsl" import signed, with_parity %}
{% set layout = {"block_weights": 256, "block_bytes": 98, "extra_start": 0, "extra_bytes": 2, "zero": 64, "grid": "IQ3_XXS"} %}

{# Defines `index`: the run's four bytes of the 64 that a body opens with. #}
{% macro indexes(data) %}
  let two_groups = {{ data }}[body + pair / 2u];
  let group = select(two_groups.xy, two_groups.zw, pair % 2u == 1u);
  var index = (vec4u(select(group.x, group.y, second == 1u)) >> vec4u(0u, 8u, 16u, 24u)) & vec4u(255u);
{% endmacro %}

{% macro decode(data) %}
{{ indexes(data) }}
  let sizes = vec4u(IQ3_XXS_grid(index.x), IQ3_XXS_grid(index.y), IQ3_XXS_grid(index.z), IQ3_XXS_grid(index.w));
  let signs = {{ data }}[body + 4u + pair / 4u][pair % 4u];
{{ with_parity("vec2u(signs) >> (second * 14u + vec2u(0u, 7u))") }}
  let scale = half_value(extra[0]) * (0.25 + 0.5 * f32(signs >> 28u));
  return Run({{ signed("sizes", "negative", layout.zero) }}, scale, 64.0 * scale);
{% endmacro %}
