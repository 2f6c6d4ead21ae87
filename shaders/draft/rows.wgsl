// The table and the tokens of a draft head's `guess`, which has one row of each sequence of the
// step. With `behind`, that row sees only the keys before the step's. One thread does it all.
{% from "attention/table.wgsl" import entry %}
{% include "sample/slot.wgsl" %}

@compute @workgroup_size(1)
fn main() {
  for (var own = 0u; own < {{ table.width }}u; own++) {
    let first = own * STEP_ROWS;
    {% for line in range(5) %}
    {{ entry(table, line, "own") }} = {{ entry(positions, line, "first" if behind else "first + %du" % guess) }}{{ " - 1u" if behind and line in key_lines }};
    {% endfor %}
    {{ entry(table, 5, "own") }} = {{ entry(positions, 5, "0u") }} / STEP_ROWS;
    tokens[own] = slots[fields_of(first) + {{ "DRAFT + %du" % (guess - 1) if guess else "TOKEN" }}];
  }
}
