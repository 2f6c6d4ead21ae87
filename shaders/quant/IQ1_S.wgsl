// IQ1_S: 256 weights as an f16 factor, a byte of index in the grid for each eight weights, and 16
// bits for each 32: three more for each index, three of scale, and one that says whether an eighth
// is added to the grid's -1, 0 and 1, or taken off.
{% set layout = {"block_weights": 256, "block_bytes": 50, "extra_start": 0, "extra_bytes": 2, "zero": 9, "grid": "IQ1_S"} %}

{# Defines `bytes`, which count eighths, from vec2u of the indexes' `high` bits and of `less`. #}
{% macro look_up(data, high, less) %}
  let low = {{ data }}[body + pair / 4u][pair % 4u] >> (second * 16u);
  let index = (vec2u(low, low >> 8u) & vec2u(255u)) | ((({{ high }}) & vec2u(7u)) << vec2u(8u));
  let entries = vec2u(IQ1_S_grid(index.x), IQ1_S_grid(index.y));
  let eighths = select(vec2u(0x02020202u), vec2u(), ({{ less }}) != vec2u());
  let bytes = (vec4u(entries.x << 3u, entries.x >> 1u, entries.y << 3u, entries.y >> 1u) & vec4u(0x18181818u)) | eighths.xxyy;
{% endmacro %}

{% macro decode(data) %}
  let group = {{ data }}[body + 2u][pair / 2u] >> (pair % 2u * 16u);
{{ look_up(data, "vec2u(group) >> (second * 6u + vec2u(0u, 3u))", "vec2u(group & 0x8000u)") }}
  let scale = half_value(extra[0]) * (0.125 + 0.25 * f32((group >> 12u) & 7u));
  return Run(bytes, scale, 9.0 * scale);
{% endmacro %}
