{# What happens to q, k and v between their projections and attention: each of the `parts` may be
   normalized, turned, and written to a cache. Defines prepare_head(part, row, head, thread), which the
   whole workgroup must call. Each `quads` neighbouring threads take one head. #}
{% from "common/team.wgsl" import reduction %}
{% from "attention/table.wgsl" import is_live, place, cell_of %}
{% import "rope/turn.wgsl" as turn %}
{{ turn }}
{{ reduction("head_sum", "sum", threads, quads, subgroup, "f32", may_be_wider=may_be_wider) }}
{% for part in parts if part.turns is defined %}
{{ turn.turning("turned_" ~ part.y.name, part.turns, part.interleaved, part.gain) }}
{% endfor %}

fn prepare_head(part: u32, row: u32, head: u32, thread: u32) {
  let quad = thread % {{ quads }}u;
  let start = head * {{ quads }}u;
  var stored = vec4f();
  var value = vec4f();
  var y_row = row;
  {% for part in parts %}
  if (part == {{ loop.index0 }}u) {
    stored = {{ part.x.name }}(row, start + quad);
    value = stored{{ " * %s(0u, quad)" % part.weight.name if part.weight is defined }};
    {% if part.turns is defined %}
    let partner = turned_{{ part.y.name }}_partner(quad);
    let other = {{ part.x.name }}(row, start + partner){{ " * %s(0u, partner)" % part.weight.name if part.weight is defined }};
    value = turned_{{ part.y.name }}(value, other, quad, {{ part.positions.name }}[row]);
    {% endif %}
    {% if part.appends %}
    y_row = {{ place(part.y, part.ring, part.pages, part.positions, "row", cell_of(part.positions, "row")) }};
    {% endif %}
  }
  {% endfor %}
  // A norm's one scale for the whole head commutes with turning, so it is applied last.
  let mean_square = {{ "head_sum(dot(stored, stored), thread) / %d.0" % (4 * quads) if parts | selectattr("eps", "defined") | list else "0.0" }};
  {% for part in parts %}
  if (part == {{ loop.index0 }}u && {{ is_live(part.positions, "row") if part.appends else "true" }}) {
    store_{{ part.y.name }}(y_row, start + quad, value{{ " * inverseSqrt(mean_square + %s)" % part.eps if part.eps is defined }});
  }
  {% endfor %}
}
