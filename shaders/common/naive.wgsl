{# Goes around each kernel in naive/, so that those can be plain WGSL. See ops/naive.py. #}
{% include file %}


// The sizes of this dispatch, and functions that move one number of a tensor of any type.
{% for name, value in sizes %}
const {{ name | upper }} = {{ value }}{{ "u" if value is integer else "f" }};
{% endfor %}
{% for b in (x, w, weight, q, k, v, scores) if b is defined and b.layout is defined %}
{% set row, column = ("j", "i") if b.name in transposed else ("i", "j") %}
{% set quad = "run_quad({0}({1}, {2} / 16u), {2} / 4u % 4u)" if b.layout.quantized and b.dtype != "KV8" else "{0}({1}, {2} / 4u)" %}
fn load_{{ b.name }}(i: u32, j: u32) -> f32 { return {{ quad.format(b.name, row, column) }}[{{ column }} % 4u]; }
{% endfor %}
{% if eps is defined and weight is undefined %}
fn load_weight(i: u32, j: u32) -> f32 { return 1.0; }
{% endif %}
{% if result is defined %}
fn store_y(i: u32, j: u32, value: f32) { result[i * {{ result.stride // 4 }}u + {{ first_column }}u + j] = bitcast<u32>(value); }
{% endif %}

{% if q is defined %}
{% include "attention/span.wgsl" %}
{% elif scores is defined %}
{% include "sample/common.wgsl" %}
{% include "sample/chances.wgsl" %}
{% endif %}
