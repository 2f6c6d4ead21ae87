// Angles are fractions of a turn in 32 bits, so their product with any position wraps exactly.
// The built-in sine and cosine promise only 11 bits. These are series around the nearest axis.
fn cos_sin(angle: u32) -> vec2f {
  let quarter = (angle + 0x20000000u) >> 30u;
  let a = f32(bitcast<i32>(angle - (quarter << 30u))) * 1.4629180792671596e-9; // 2π / 2³²
  let s = a * a;
  let cosine = 1.0 + s * (-1.0 / 2 + s * (1.0 / 24 + s * (-1.0 / 720 + s / 40320)));
  let sine = a * (1.0 + s * (-1.0 / 6 + s * (1.0 / 120 + s * (-1.0 / 5040 + s / 362880))));
  let turned = select(vec2f(cosine, sine), vec2f(-sine, cosine), quarter % 2u == 1u);
  return select(turned, -turned, quarter >= 2u);
}

{# Defines name(value, other, quad, position), which turns one quad of a head, and
   name_partner(quad): where in the head the other halves of its pairs lie. #}
{% macro turning(name, turns, interleaved, gains) %}
{% set gain, growth, period = gains %}
{% set half = turns.width // 4 %}
fn {{ name }}_partner(quad: u32) -> u32 {
  return {{ "quad" if interleaved else "select(quad - %du, quad + %du, quad < %du)" % (half, half, half) }};
}

fn {{ name }}(value: vec4f, other: vec4f, any_quad: u32, position: u32) -> vec4f {
  let quad = min(any_quad, {{ turns.width // 2 - 1 }}u);
{% if interleaved %}
  let pairs = 2u * quad + vec4u(0u, 0u, 1u, 1u);
  let partner = other.yxwz * vec4f(-1.0, 1.0, -1.0, 1.0);
{% else %}
  let pairs = quad % {{ half }}u * 4u + vec4u(0u, 1u, 2u, 3u);
  let partner = select(other, -other, quad < {{ half }}u);
{% endif %}
  var turned: vec4f;
  {% for i in range(4) %}
  turned[{{ i }}] = dot(cos_sin(position * {{ turns.name }}[pairs[{{ i }}]]), vec2f(value[{{ i }}], partner[{{ i }}]));
  {% endfor %}
  {% if gain != 1 %}
  turned *= {{ gain }};
  {% endif %}
  {% if growth %}
  let steps = min(position, 0u - position); // the backward pass negates the position
  turned *= 1.0 + {{ growth }} * log(f32(1u + steps / {{ period }}u));
  {% endif %}
  return select(value, turned, quad == any_quad);
}
{% endmacro %}
