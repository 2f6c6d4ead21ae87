// Takes a sequence's draws for as long as the draft foretold them, and the first one that it did
// not. The last is left for the next step. One thread a sequence.
{% include "sample/seat.wgsl" %}

// Counts a token against itself. A seat's `seen` has a bit for each token of the prompt or the
// reply, and then one for the reply's.
fn count(row: u32, token: u32) {
  let at = fields_of(row);
  let word = seat_of(row) * {{ seen.width }}u + token / 32u;
  let bit = 1u << (token % 32u);
  if (seats[at + IS_SHIFTED] != 0u) {
    let is_new = (seen[word + {{ seen.width // 2 }}u] & bit) == 0u;
    let frequency = bitcast<f32>(seats[at + FREQUENCY]);
    var four = shifts(seat_of(row), token / 4u);
    four[token % 4u] -= select(frequency, frequency + bitcast<f32>(seats[at + PRESENCE]), is_new);
    store_shifts(seat_of(row), token / 4u, four);
  }
  seen[word] |= bit;
  seen[word + {{ seen.width // 2 }}u] |= bit;
}

@compute @workgroup_size(1)
fn main(@builtin(workgroup_id) id: vec3u) {
  let first = id.y * STEP_ROWS;
  let at = fields_of(first);
  let offered = seats[at + OFFERED];
  var matched = 0u;
  while (matched < min(offered, STEP_ROWS) && report[first + matched] == seats[at + DRAFT + matched]) { matched++; }
  // A match in the last row gains nothing, but tells Python that a longer draft would have.
  let accepted = min(matched, STEP_ROWS - 1u);
  report[{{ verdicts }}u + id.y] = (offered << 8u) | matched;

  for (var row = first; row <= first + accepted && report[row] < {{ undecided }}u; row++) {
    count(row, report[row]);
    seats[at + TOKEN] = report[row];
    if (seats[at + SOURCE] == {{ ngrams }}u) {
      history[seat_of(row) * {{ history.width }}u + seats[at + LENGTH] % {{ history.width }}u] = report[row];
    }
    seats[at + LENGTH]++;
  }
  seats[at + POSITION] = positions[first + accepted] + 1u;
  seats[at + ACCEPTED] = accepted;
  seats[at + OFFERED] = 0u;
}
