// What both samplers know of a score: its rank, its odds and its luck.
const ALL_MASS = 0x1p31f; // probabilities are summed as integers, in any order, with one result

var<private> temperature: f32;
var<private> streams: vec2u; // of noise

fn begin(own_row: u32, own: Settings) {
  row = own_row;
  temperature = own.temperature;
  streams = vec2u(mix_bits(mix_bits(own.seed.x + 0x9e3779b9u) ^ positions[row]), mix_bits(own.seed.y));
}

// An integer that sorts as the score does, and the way back.
fn to_key(score: f32) -> u32 {
  let bits = bitcast<u32>(score);
  return select(bits | 0x80000000u, ~bits, bits >= 0x80000000u);
}

fn from_key(key: u32) -> f32 {
  return bitcast<f32>(select(~key, key & 0x7fffffffu, key >= 0x80000000u));
}

fn odds(score: f32, top: f32) -> f32 {
  return exp((score - top) / temperature);
}

fn mix_bits(value: u32) -> u32 {
  var bits = (value ^ (value >> 16u)) * 0x7feb352du;
  bits = (bits ^ (bits >> 15u)) * 0x846ca68bu;
  return bits ^ (bits >> 16u);
}

// Noise from the seed, the position and the token alone, so a run never depends on what ran before.
fn gumbel(token: u32) -> f32 {
  let bits = mix_bits(mix_bits(mix_bits(token + 0x85ebca6bu) ^ streams.x) + streams.y);
  let u = min((f32(bits) + 0.5) * 0x1p-32f, 0.9999999);
  // The winners have a small u, where log(1 − u) has lost its digits.
  return -log(select(-log(1.0 - u), u * (1.0 + u * (0.5 + u / 3.0)), u < 0.02));
}

fn announce(token: u32, top: f32) {
  report[row] = select(token, {{ no_token }}u, top >= BROKEN);
}
