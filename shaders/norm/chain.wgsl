// A prologue by itself, where repeating it in a mat-vec would cost more. One workgroup a row, or a head.
{{ "enable subgroups;" if subgroup }}
{% from "common/team.wgsl" import numbering %}
{{ numbering(subgroup, may_be_wider) }}
{% include "norm/prologue.wgsl" %}


@compute @workgroup_size({{ threads }})
fn main(@builtin(workgroup_id) group: vec3u, ids: Ids) {
  prepare(group.y, group.x, true, thread_of(ids));
}
