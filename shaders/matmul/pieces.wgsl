{# A piece is what a mat-vec's thread takes from each of its `share` rows of w in one turn: 1, 2, 4 or 8
   runs, or a quad of floats. This defines fetchN(rows, piece), and
   plus_productsN(sums, fetched, row, piece) with that row of x, which is floats or blocks of bytes.
   Each fma is spelled out, lest a compiler round differently for another number of rows. #}
{% macro piece_functions(p, x, w, share, runs) %}
{% if w.layout.quantized %}
fn digits_in{{ p }}(piece: u32, i: u32) -> Digits {
  let first = digits_of({{ runs }}u * piece);
  let more = digits_of(i);
  return Digits(piece / {{ 8 // runs }}u, {{ "more" if runs > 4 else "first" }}.fours, {{ "more" if runs > 2 else "first" }}.twos, {{ "more" if runs > 1 else "first" }}.ones);
}

fn fetch{{ p }}(rows: vec4u, piece: u32) -> array<Run, {{ share * runs }}> {
  return array(
    {% for i in range(runs) %}
    {% for r in range(share) %}{{ w.name }}_at(rows[{{ r }}], digits_in{{ p }}(piece, {{ i }}u)), {% endfor %}

    {% endfor %}
  );
}

// Scale and offset are applied once to a sum, not to each weight.
fn plus_products{{ p }}(so_far: vec4f, fetched: array<Run, {{ share * runs }}>, row: u32, piece: u32) -> vec4f {
  var sums = so_far;
  {% set sharing = 2 if x.dtype == "BITS" and runs > 1 and w.layout.scale_weights == 32 else 1 %}
  {% for first in range(0, runs, sharing) %}
  {
    let place = vec2u({{ "piece / 2u, piece % 2u" if runs == 1 else "piece, %du" % first }});
    let word = {{ [3 * runs // 2, 3] | max }}u * place.x + {{ first // 2 * 3 }}u;
    {% for r in range(share) %}
    let run{{ r }} = fetched[{{ share * first + r }}];
    {% endfor %}
  {% if x.dtype == "BITS" %}
    {# A byte over 127 would read as negative, so its top bit is flipped, which takes off 128. #}
    {% set flips = w.layout.zero == 128 %}
    let terms = bitcast<vec4f>({{ x.name }}(row, word + 2u));
    let x_sum = {{ "terms.y" if sharing == 2 else "select(terms.z, terms.w, place.y % 2u == 1u)" }};
    var dots = vec4i();
    {% for i in range(sharing) %}
    let xs{{ i }} = {{ x.name }}(row, word + place.y % 2u + {{ i }}u);
    {% for r in range(share) %}
    {% for word in range(4) %}
    dots[{{ r }}] += dot4I8Packed(xs{{ i }}[{{ word }}], fetched[{{ share * (first + i) + r }}].bytes[{{ word }}]{{ " ^ 0x80808080u" if flips }});
    {% endfor %}
    {% endfor %}
    {% endfor %}
    {% for r in range(share) %}
    {# Where one byte stands for zero, no offset has to be kept in a register. #}
    {% if w.layout.zero is none %}
    sums[{{ r }}] = fma(-run{{ r }}.offset, x_sum, fma(run{{ r }}.scale * terms.x, f32(dots[{{ r }}]), sums[{{ r }}]));
    {% else %}
    sums[{{ r }}] = fma(run{{ r }}.scale, fma(terms.x, f32(dots[{{ r }}]), {{ "0.0" if flips else "-%d.0 * x_sum" % w.layout.zero }}), sums[{{ r }}]);
    {% endif %}
    {% endfor %}
  {% else %}
    let xs = mat4x4f({% for quad in range(4) %}{{ x.name }}(row, {{ [4 * runs, 8] | max }}u * place.x + 4u * place.y + {{ quad }}u), {% endfor %});
    let x_sum = dot(xs[0] + xs[1] + xs[2] + xs[3], vec4f(1.0));
    {% for r in range(share) %}
    sums[{{ r }}] = fma(run{{ r }}.scale, dot_bytes(xs, run{{ r }}.bytes), fma(-run{{ r }}.offset, x_sum, sums[{{ r }}]));
    {% endfor %}
  {% endif %}
  }
  {% endfor %}
  return sums;
}
{% else %}
fn fetch{{ p }}(rows: vec4u, quad: u32) -> mat4x4f {
  return mat4x4f({% for r in range(4) %}{{ "%s(rows[%d], quad)" % (w.name, r) if r < share else "vec4f()" }}, {% endfor %});
}

fn plus_products{{ p }}(so_far: vec4f, fetched: mat4x4f, row: u32, quad: u32) -> vec4f {
  let xs = {{ x.name }}(row, quad);
  let columns = transpose(fetched);
  return fma(xs.wwww, columns[3], fma(xs.zzzz, columns[2], fma(xs.yyyy, columns[1], fma(xs.xxxx, columns[0], so_far))));
}
{% endif %}
{% endmacro %}
