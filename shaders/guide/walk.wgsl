// Takes a token's bytes through an automaton, as text/schemas/automaton.py does. `spellings` has
// where each token's bytes start, and then those bytes. `origins` has each slot's first row of
// `table`. A place is a state and a count.
{% include "sample/slot.wgsl" %}
const DEAD = 0u;
const UNKNOWN = 0xffffffffu;
const UNGUIDED = 0xffffffffu;
const TALLY = {{ tally }}u;

fn walk(slot: u32, place: vec2u, token: u32) -> vec2u {
  let origin = origins[slot];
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

// The place from which a row's sample goes on.
fn place_before(row: u32) -> vec2u {
  let at = fields_of(row);
  var place = vec2u(slots[at + PLACE], slots[at + PLACE + 1u]);
  for (var i = 0u; i < drafted_before(row); i++) { place = walk(slot_of(row), place, slots[at + DRAFT + i]); }
  return place;
}
