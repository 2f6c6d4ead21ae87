// Takes a token's bytes through an automaton, as text/schemas/automaton.py does. `spellings` has
// where each token's bytes start, and then those bytes. `origins` has each seat's first row of
// `table`. A seat's cursor is its last token, its state, its count, and whether a walk got lost.
{% from "attention/table.wgsl" import sequence_of %}
const DEAD = 0u;
const UNKNOWN = 0xffffffffu;
const UNGUIDED = 0xffffffffu;
const TALLY = {{ tally }}u;

fn seat_of(row: u32) -> u32 {
  return {{ sequence_of(positions, "row") }};
}

// The state and the count after the token.
fn walk(seat: u32, token: u32) -> vec2u {
  let origin = origins[seat];
  var state = cursors[4u * seat + 1u];
  var count = cursors[4u * seat + 2u];
  let end = spellings[token + 1u];
  for (var at = spellings[token]; at < end && state != DEAD && state != UNKNOWN; at++) {
    let byte = (spellings[{{ vocab_size + 1 }}u + at / 4u] >> (at % 4u * 8u)) & 255u;
    state = table[256u * (origin + state) + byte];
    if (state >= TALLY && state != UNKNOWN) {
      let fork = 256u * (origin + state - TALLY);
      count = select(count + 1u, 0u, table[fork + 2u] == 0u);
      state = table[fork + u32(count >= table[fork + 2u])];
    }
  }
  return vec2u(state, count);
}
