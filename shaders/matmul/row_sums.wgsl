{# Defines row_sums, which adds up a team's sums for all rows of x at once, and gives thread r of
   the team the total of row r. Each row's numbers meet in the same order, however many there are. #}
{% set halvings = (x_rows - 1).bit_length() %}
{% set padded = 2 ** halvings %}
{% set lane_bits = ([lanes, subgroup] | min).bit_length() - 1 %}
{% set team_bits = ([team, subgroup] | min).bit_length() - 1 %}
{% if team > subgroup %}
var<workgroup> subtotals: array<array<vec4f, {{ threads // subgroup * padded }}>, {{ 2 if chained else 1 }}>;
{% endif %}

// Two threads each have a part of two sums. One gets all of the first, and one of the second.
fn trade(first: vec4f, second: vec4f, thread: u32, distance: u32) -> vec4f {
  let takes_second = (thread & distance) != 0u;
  return select(first, second, takes_second) + subgroupShuffleXor(select(second, first, takes_second), distance);
}

fn row_sums(sums: array<vec4f, {{ x_rows }}>, part: u32, first_row: u32, thread: u32) -> vec4f {
  var left = array({% for row in range(padded) %}sums[{{ row % x_rows }}], {% endfor %});
  {% for bit in range(halvings) %}
  {% for i in range(padded // 2 ** (bit + 1)) %}
  left[{{ i }}] = trade(left[{{ 2 * i }}], left[{{ 2 * i + 1 }}], thread, {{ 2 ** bit }}u);
  {% endfor %}
  {% endfor %}
  var total = left[0];
  for (var bit = {{ halvings }}u; bit < {{ lane_bits }}u; bit++) {
    total += subgroupShuffleXor(total, 1u << bit);
  }
  total = in_place(total, first_row); // the other threads add zeros to it
  for (var bit = {{ lane_bits }}u; bit < {{ team_bits }}u; bit++) {
    total += subgroupShuffleXor(total, 1u << bit);
  }
{% if team > subgroup %}
  let row = thread % {{ padded }}u;
  if (thread % {{ subgroup }}u == row) { subtotals[part][thread / {{ subgroup }}u * {{ padded }}u + row] = total; }
  workgroupBarrier();
  let first = thread / {{ team }}u * {{ team // subgroup * padded }}u + row;
  total = subtotals[part][first];
  for (var i = 1u; i < {{ team // subgroup }}u; i++) { total += subtotals[part][first + i * {{ padded }}u]; }
{% endif %}
  return total;
}
