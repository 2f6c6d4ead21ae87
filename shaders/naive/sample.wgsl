// Samples a token from softmax(scores / temperature). One thread takes one sequence.
//   scores  [sequences, VOCABULARY]  the logits, after any penalties
// Add Gumbel noise to each score, and the largest is such a sample. At temperature 0 it is argmax.
// One thread reads the whole vocabulary, and there is no top-k, top-p or min-p.
@compute @workgroup_size(1)
fn main(@builtin(global_invocation_id) id: vec3u) {
  let settings = settings_of(id.y);
  begin(id.y, settings); // seeds the noise
  var best = LOWEST;
  var winner = 0u;
  for (var token = 0u; token < VOCABULARY; token++) {
    let noisy = load_scores(id.y, token) + settings.temperature * gumbel(token);
    if (noisy > best) { best = noisy; winner = token; }
  }
  announce(winner, best);
}
