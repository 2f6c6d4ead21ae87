// All that happens to q, k and v between their projections and attention, in one dispatch: each of
// the `parts` may be normalized, turned, and written to a cache. One workgroup a head.
{{ "enable subgroups;" if subgroup }}
{% from "common/team.wgsl" import numbering, reduction %}
{% from "attention/table.wgsl" import is_live, place, slot_of %}
{% import "rope/turn.wgsl" as turn %}
{{ turn }}
{{ numbering(subgroup, may_be_wider) }}
{{ reduction("head_sum", "sum", threads, threads, subgroup, "f32", may_be_wider=may_be_wider) }}
{% for part in parts if part.turns is defined %}
{{ turn.turning("turned_" ~ part.y.name, part.turns, part.interleaved, part.gain) }}
{% endfor %}

@compute @workgroup_size({{ threads }})
fn main(@builtin(workgroup_id) group: vec3u, ids: Ids) {
  let quad = thread_of(ids);
  let row = group.y;
  {% for part in parts %}
  {% set first = parts[:loop.index0] | sum(attribute="heads") %}
  if (group.x - {{ first }}u < {{ part.heads }}u) {
    let start = (group.x - {{ first }}u) * {{ threads }}u;
    let stored = {{ part.x.name }}(row, start + quad);
    // A norm's one scale for the whole head commutes with turning, so it is applied last.
    var value = stored{{ " * %s(0u, quad)" % part.weight.name if part.weight is defined }};
    {% if part.turns is defined %}
    let partner = turned_{{ part.y.name }}_partner(quad);
    let other = {{ part.x.name }}(row, start + partner){{ " * %s(0u, partner)" % part.weight.name if part.weight is defined }};
    value = turned_{{ part.y.name }}(value, other, quad, {{ part.positions.name }}[row]);
    {% endif %}
    let y_row = {{ place(part.y, part.ring, part.pages, part.positions, "row", slot_of(part.positions, "row")) if part.appends else "row" }};
    {% if part.eps is defined %}
    value *= inverseSqrt(head_sum(dot(stored, stored), quad) / {{ 4 * threads }}.0 + {{ part.eps }});
    {% endif %}
    if ({{ is_live(part.positions, "row") if part.appends else "true" }}) { store_{{ part.y.name }}(y_row, start + quad, value); }
  }
  {% endfor %}
}
