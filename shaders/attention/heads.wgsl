// All that happens to q, k and v between their projections and attention. One workgroup a head.
{{ "enable subgroups;" if subgroup }}
{% from "common/team.wgsl" import numbering %}
{% set quads = threads %}
{{ numbering(subgroup, may_be_wider) }}
{% include "attention/head_steps.wgsl" %}

@compute @workgroup_size({{ threads }})
fn main(@builtin(workgroup_id) group: vec3u, ids: Ids) {
  var part = 0u;
  var head = group.x;
  {% for part in parts[:-1] %}
  if (part == {{ loop.index0 }}u && head >= {{ part.heads }}u) { part++; head -= {{ part.heads }}u; }
  {% endfor %}
  prepare_head(part, group.y, head, thread_of(ids));
}
