// Takes a sequence's samples for as long as the draft foretold them, and the first one that it did
// not. The last is left for the next step. One thread a sequence.
{% include "sample/slot.wgsl" %}
const SEEN_WORDS = {{ seen.width }}u; // of a slot
const HISTORY = {{ history.width }}u; // the tokens in a slot's ring
const VERDICTS = {{ verdicts }}u; // the column of `report` at which they start
const UNDECIDED = {{ undecided }}u; // from here on, a sample is no token
const NGRAMS = {{ ngrams }}u; // as a SOURCE

// Counts a token against itself. A slot's `seen` has a bit for each token of the prompt or the
// reply, and then one for the reply's.
fn count(row: u32, token: u32) {
  let at = fields_of(row);
  let word = slot_of(row) * SEEN_WORDS + token / 32u;
  let bit = 1u << (token % 32u);
  if (slots[at + IS_SHIFTED] != 0u) {
    let is_new = (seen[word + SEEN_WORDS / 2u] & bit) == 0u;
    let frequency = bitcast<f32>(slots[at + FREQUENCY]);
    var four = shifts(slot_of(row), token / 4u);
    four[token % 4u] -= select(frequency, frequency + bitcast<f32>(slots[at + PRESENCE]), is_new);
    store_shifts(slot_of(row), token / 4u, four);
  }
  seen[word] |= bit;
  seen[word + SEEN_WORDS / 2u] |= bit;
}

@compute @workgroup_size(1)
fn main(@builtin(workgroup_id) id: vec3u) {
  let first = id.y * STEP_ROWS;
  let at = fields_of(first);
  let offered = slots[at + OFFERED];
  var matched = 0u;
  while (matched < min(offered, STEP_ROWS) && report[first + matched] == slots[at + DRAFT + matched]) { matched++; }
  // A match in the last row gains nothing, but tells Python that a longer draft would have.
  let accepted = min(matched, STEP_ROWS - 1u);
  report[VERDICTS + id.y] = (offered << 8u) | matched;

  for (var row = first; row <= first + accepted && report[row] < UNDECIDED; row++) {
    count(row, report[row]);
    slots[at + TOKEN] = report[row];
    if (slots[at + SOURCE] == NGRAMS) {
      history[slot_of(row) * HISTORY + slots[at + LENGTH] % HISTORY] = report[row];
    }
    slots[at + LENGTH]++;
  }
  slots[at + POSITION] = positions[first + accepted] + 1u;
  slots[at + ACCEPTED] = accepted;
  slots[at + OFFERED] = 0u;
}
