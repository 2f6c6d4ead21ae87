// Q1_0: 128 weights as an f16 scale and a bit each: plus the scale if it is set, else minus.
{% from "common/signs.wgsl" import spread %}
{% set layout = {"block_weights": 128, "block_bytes": 18, "extra_start": 0, "extra_bytes": 2, "zero": 1} %}
{% macro decode(data) %}
  let bits = {{ data }}[body][run / 2u] >> (run % 2u * 16u);
  let scale = half_value(extra[0]);
  return Run({{ spread("bits") }} * 2u, scale, scale);
{% endmacro %}
