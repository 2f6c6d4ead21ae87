{# The entry point of a kernel whose workgroup takes 32 rows of one head. It calls
   attend(group, ids, first_row, last_row) for the rows of each sequence among them. #}
{% from "attention/table.wgsl" import sequence_of %}
@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, ids: Ids) {
  let end = 32u * group.y + 32u;
  for (var first = end - 32u; first < end;) {
    var last = end - 1u;
    while ({{ sequence_of(positions, "last") }} != {{ sequence_of(positions, "first") }}) { last--; }
    attend(group, ids, first, last);
    workgroupBarrier();
    first = last + 1u;
  }
}
