// Takes a token's bytes through an automaton, as text/schemas/automaton.py does. `spellings` has
// where each token's bytes start, and then those bytes. `origins` has each seat's first row of
// `table`. A place is a state and a count.
{% include "sample/seat.wgsl" %}
const DEAD = 0u;
const UNKNOWN = 0xffffffffu;
const UNGUIDED = 0xffffffffu;
const TALLY = {{ tally }}u;

fn walk(seat: u32, place: vec2u, token: u32) -> vec2u {
  let origin = origins[seat];
  var state = place.x;
  var count = place.y;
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

// The place from which a row's draw goes on.
fn place_before(row: u32) -> vec2u {
  let at = fields_of(row);
  var place = vec2u(seats[at + PLACE], seats[at + PLACE + 1u]);
  for (var i = 0u; i < drafted_before(row); i++) { place = walk(seat_of(row), place, seats[at + DRAFT + i]); }
  return place;
}
