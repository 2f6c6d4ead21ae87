{# For the weight types that keep a sign apart from a size. Each macro is an expression. #}

{# 16 bytes of zero + size, or zero − size where the byte of `negative` is 1. `zero` is a power of
   two above every size, so this is two's complement, and no byte carries into the next. #}
{% macro signed(sizes, negative, zero) -%}
(({{ sizes }} | vec4u({{ zero }}u * 0x01010101u)) ^ ({{ negative }} * {{ 2 * zero - 1 }}u)) + {{ negative }}
{%- endmacro %}

{# From 16 `bits` to 16 bytes of 0 or 1. The product moves bit i of each four to byte i. #}
{% macro spread(bits) -%}
((((vec4u({{ bits }}) >> vec4u(0u, 4u, 8u, 12u)) & vec4u(15u)) * 0x00204081u) & vec4u(0x01010101u))
{%- endmacro %}

{# Defines `negative` from a vec2u of seven signs each. The eighth makes their number even.
   The product moves signs i and 4 + i to the two nibbles of byte i. #}
{% macro with_parity(sevens) %}
  let sevens = ({{ sevens }}) & vec2u(127u);
  let moved = sevens * 0x00204081u + (countOneBits(sevens) << vec2u(28u));
  let negative = (moved.xxyy >> vec4u(0u, 4u, 0u, 4u)) & vec4u(0x01010101u);
{% endmacro %}
