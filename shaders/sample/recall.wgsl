// Gives each row of a step the token that was last drawn for its seat. One thread a row.
{% from "attention/table.wgsl" import sequence_of %}
@compute @workgroup_size(1)
fn main(@builtin(workgroup_id) id: vec3u) {
  tokens[id.y] = cursors[{{ sequence_of(positions, "id.y") }} * {{ cursors.width }}u];
}
