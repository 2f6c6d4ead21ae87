{# For the weight types that keep a sign apart from a size. Each macro is an expression. #}

{# 16 bytes of zero + size, or zero − size where the byte of `negative` is 1. `zero` is a power of
   two above every size, so this is two's complement, and no byte carries into the next. #}
{% macro signed(sizes, negative, zero) -%}
(({{ sizes }} | vec4u({{ zero }}u * 0x01010101u)) ^ ({{ negative }} * {{ 2 * zero - 1 }}u)) + {{ negative }}
{%- endmacro %}
