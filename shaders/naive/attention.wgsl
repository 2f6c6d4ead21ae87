// y = softmax(SCALE · q·kᵀ) · v. One thread takes one head of one token.
//   q, y  [tokens, heads, SIZE]
//   k, v  [cached tokens, heads / GROUP, SIZE]  GROUP heads share their keys and values
// A token sees the keys from first_key to last_key, and place_of finds each in the cache.
// It computes every score twice, and every thread reads all of its keys by itself.
fn score(token: u32, head: u32, key: u32) -> f32 {
  var sum = 0.0;
  for (var i = 0u; i < SIZE; i++) {
    sum += load_q(token, head * SIZE + i) * load_k(place_of(token, key), head / GROUP * SIZE + i);
  }
  return SCALE * sum;
}

@compute @workgroup_size(1)
fn main(@builtin(global_invocation_id) id: vec3u) {
  let token = id.y;
  let head = id.x;
  var largest = -1e30; // is taken off each score, so that exp cannot overflow
  for (var key = first_key(token); key <= last_key(token); key++) { largest = max(largest, score(token, head, key)); }
  var total = 0.0;
  var sums: array<f32, SIZE>;
  for (var key = first_key(token); key <= last_key(token); key++) {
    let weight = exp(score(token, head, key) - largest);
    total += weight;
    for (var i = 0u; i < SIZE; i++) { sums[i] += weight * load_v(place_of(token, key), head / GROUP * SIZE + i); }
  }
  for (var i = 0u; i < SIZE; i++) { store_y(token, head * SIZE + i, sums[i] / total); }
}
