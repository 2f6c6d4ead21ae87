{% import "attention/table.wgsl" as table %}
// How many rows of its sequence come before this one.
fn depth(row: u32) -> u32 {
  {% if positions.rows > 2 %}
  return row - {{ table.entry(positions, 3, "row") }};
  {% else %}
  return min(row, {{ table.position_of(positions, "row") }});
  {% endif %}
}

