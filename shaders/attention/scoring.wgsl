{# What some models add to softmax(scale · q·kᵀ). Exponents are bounded, as overflow is undefined. #}

{# cap · tanh(score / cap), if there is a cap. #}
{% macro capped(score, cap, type="vec4f") -%}
{% if cap %}({{ cap }} - {{ 2 * cap }} / (1.0 + exp(min({{ score }} * {{ 2 / cap }}, {{ type }}(80.0))))){% else %}{{ score }}{% endif %}
{%- endmacro %}

{% macro sink_of(head) %}sinks(0u, {{ head }} / 4u)[{{ head }} % 4u]{% endmacro %}

{# What a head's sink adds to a softmax's total of exp(score − peak). #}
{% macro sink_weight(head, peak) %}exp(min({{ sink_of(head) }} - {{ peak }}, 60.0)){% endmacro %}

{# Both as functions, of four queries or keys at once. #}
{% macro scoring(scale, cap, sinks) %}
fn scores_of(dots: vec4f) -> vec4f { return {{ capped("dots * %s" % scale, cap) }}; }

fn sink_weights(heads: vec4u, peaks: vec4f) -> vec4f {
  var weights = vec4f();
  {% if sinks is defined %}
  for (var i = 0u; i < 4u; i++) { weights[i] = {{ sink_weight("heads[i]", "peaks[i]") }}; } // unroll
  {% endif %}
  return weights;
}
{% endmacro %}
