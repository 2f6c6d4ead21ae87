// What a sequence keeps from one step to the next: a row of `slots`, laid out as `ops.sample.Field`.
// In a step it has `step_rows` rows: its last token, and then the tokens of its draft.
{% from "attention/table.wgsl" import sequence_of %}
{% for name, place in fields %}
const {{ name }} = {{ place }}u;
{% endfor %}
const STEP_ROWS = {{ step_rows }}u;

fn slot_of(row: u32) -> u32 {
  return {{ sequence_of(positions, "row") }};
}

// Where the fields of a row's sequence start.
fn fields_of(row: u32) -> u32 {
  return slot_of(row) * {{ slots.width }}u;
}

// How many drafted tokens lead up to a row's sample. A draft head's `guess` has that many as well.
fn drafted_before(row: u32) -> u32 {
  return row % STEP_ROWS + {{ guess }}u;
}
