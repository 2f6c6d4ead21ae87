{# A piece is what a mat-vec's thread takes from each of its `share` rows of w in one turn: `runs`
   runs whose bits lie together, or a quad of floats. This defines fetchN(rows, piece), and
   productsN(fetched, row, piece) with that row of x, which is floats or blocks of bytes. #}
{% macro piece_functions(p, x, w, share, runs) %}
{% if w.layout.quantized %}
{% set step = w.layout.run_step if runs == 4 else 1 %}
fn place_of{{ p }}(piece: u32, i: u32) -> vec2u {
  return vec2u({{ "piece / 2u * %du + i, piece %% 2u" % runs if runs == 1 or step == 2 else "piece * %du + i / 2u, i %% 2u" % (runs // 2) }});
}

fn fetch{{ p }}(rows: vec4u, piece: u32) -> array<Run, {{ share * runs }}> {
  return array(
    {% for i in range(runs) %}
    {% for r in range(share) %}{{ w.name }}_paired(rows[{{ r }}], place_of{{ p }}(piece, {{ i }}u)), {% endfor %}

    {% endfor %}
  );
}

// Scale and offset are applied once to a sum, not to each weight.
fn products{{ p }}(fetched: array<Run, {{ share * runs }}>, row: u32, piece: u32) -> vec4f {
  var sums = vec4f();
  {% set sharing = 2 if x.dtype == "BITS" and runs > 1 and step == 1 and w.layout.scale_weights == 32 else 1 %}
  {% for first in range(0, runs, sharing) %}
  {
    let place = place_of{{ p }}(piece, {{ first }}u);
    {% for r in range(share) %}
    let run{{ r }} = fetched[{{ share * first + r }}];
    {% endfor %}
  {% if x.dtype == "BITS" %}
    {# A byte over 127 would read as negative, so its top bit is flipped, which takes off 128. #}
    {% set flips = w.layout.zero == 128 %}
    let terms = bitcast<vec4f>({{ x.name }}(row, place.x * 3u + 2u));
    let x_sum = {{ "terms.y" if sharing == 2 else "select(terms.z, terms.w, place.y == 1u)" }};
    var dots = vec4i();
    {% for i in range(sharing) %}
    let xs{{ i }} = {{ x.name }}(row, place.x * 3u + place.y + {{ i }}u);
    {% for r in range(share) %}
    {% for word in range(4) %}
    dots[{{ r }}] += dot4I8Packed(xs{{ i }}[{{ word }}], fetched[{{ share * (first + i) + r }}].bytes[{{ word }}]{{ " ^ 0x80808080u" if flips }});
    {% endfor %}
    {% endfor %}
    {% endfor %}
    {% for r in range(share) %}
    sums[{{ r }}] += run{{ r }}.scale * terms.x * f32(dots[{{ r }}]){{ " - run%d.offset * x_sum" % r if not flips }};
    {% endfor %}
  {% else %}
    let xs = mat4x4f({% for quad in range(4) %}{{ x.name }}(row, 8u * place.x + 4u * place.y + {{ quad }}u), {% endfor %});
    let x_sum = dot(xs[0] + xs[1] + xs[2] + xs[3], vec4f(1.0));
    {% for r in range(share) %}
    sums[{{ r }}] += run{{ r }}.scale * dot_bytes(xs, run{{ r }}.bytes) - run{{ r }}.offset * x_sum;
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

fn products{{ p }}(fetched: mat4x4f, row: u32, quad: u32) -> vec4f {
  return {{ x.name }}(row, quad) * fetched;
}
{% endif %}
{% endmacro %}
