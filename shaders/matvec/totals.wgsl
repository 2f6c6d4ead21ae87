// Adds up the sums of a team. In each of ROUNDS, a thread gets the total of its `row_to_store`.
{% from "common/team.wgsl" import reduction %}

// A thread's sums, moved to the places of its rows among the team's four.
fn in_place(sums: vec4f, first_row: u32) -> vec4f {
  let repeated = vec4f(sums[0], sums[1u % W_ROWS], sums[2u % W_ROWS], sums[3u % W_ROWS]);
  return select(vec4f(), repeated, vec4u(0u, 1u, 2u, 3u) / W_ROWS == vec4u(first_row / W_ROWS));
}

{# Shuffles need a lane for each of up to eight rows of x. #}
{% if subgroup >= 8 and lanes >= 8 and (lanes % subgroup == 0 or subgroup % lanes == 0) %}
const ROUNDS = 1u;
const SUBGROUP = {{ subgroup }}u;
const HALVINGS = {{ (x_rows - 1).bit_length() }}u;
const PADDED = 1u << HALVINGS; // X_ROWS, up to a power of two
{% if lanes * 4 // w_rows > subgroup %}
var<workgroup> subtotals: array<array<vec4f, TEAM * TEAMS / SUBGROUP * PADDED>, {{ 2 if chained else 1 }}>;

fn across_subgroups(own: vec4f, matrix: u32, thread: u32) -> vec4f {
  let row = thread % PADDED;
  if (thread % SUBGROUP == row) { subtotals[matrix][thread / SUBGROUP * PADDED + row] = own; }
  workgroupBarrier();
  let first = thread / TEAM * (TEAM / SUBGROUP * PADDED) + row;
  var total = subtotals[matrix][first];
  for (var i = 1u; i < TEAM / SUBGROUP; i++) { total += subtotals[matrix][first + i * PADDED]; }
  return total;
}
{% else %}
fn across_subgroups(own: vec4f, matrix: u32, thread: u32) -> vec4f { return own; }
{% endif %}

fn row_to_store(round: u32, thread: u32) -> u32 { return thread % TEAM; }

// Each row's numbers meet in the same order, however many rows there are.
fn team_total(sums: Sums, round: u32, matrix: u32, first_row: u32, thread: u32) -> vec4f {
  var left: array<vec4f, PADDED>;
  for (var row = 0u; row < PADDED; row++) { left[row] = sums[row % X_ROWS]; } // unroll
  // Two threads each have a part of two sums. One gets all of the first, and one of the second.
  for (var bit = 0u; bit < HALVINGS; bit++) { // unroll
    let is_second = (thread & (1u << bit)) != 0u;
    for (var i = 0u; i < (PADDED >> bit) / 2u; i++) { // unroll
      let given = select(left[2u * i + 1u], left[2u * i], is_second);
      left[i] = select(left[2u * i], left[2u * i + 1u], is_second) + subgroupShuffleXor(given, 1u << bit);
    }
  }
  var total = left[0];
  for (var bit = HALVINGS; bit < countTrailingZeros(min(LANES, SUBGROUP)); bit++) {
    total += subgroupShuffleXor(total, 1u << bit);
  }
  total = in_place(total, first_row); // the other threads add zeros to it
  for (var bit = countTrailingZeros(LANES); bit < countTrailingZeros(min(TEAM, SUBGROUP)); bit++) {
    total += subgroupShuffleXor(total, 1u << bit);
  }
  return across_subgroups(total, matrix, thread);
}
{% else %}
const ROUNDS = X_ROWS;
{{ reduction("team_sum", "sum", threads, lanes * 4 // w_rows, as_for=lanes) }}

fn row_to_store(round: u32, thread: u32) -> u32 { return select(X_ROWS, round, thread % TEAM == round % TEAM); }

fn team_total(sums: Sums, round: u32, matrix: u32, first_row: u32, thread: u32) -> vec4f {
  return team_sum(in_place(sums[round], first_row), thread);
}
{% endif %}
