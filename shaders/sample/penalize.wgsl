// scores = logits, made smaller for the tokens whose bit is set in `seen`, plus `shifts`; and the
// lowest for those whose bit is set in `barred`. One thread a group.
{% include "sample/common.wgsl" %}
const VOCABULARY = {{ logits.width }}u;
const SEEN_WORDS = {{ seen.width }}u; // of a slot
const BARRED_WORDS = {{ barred.width }}u; // of a row

fn are_set(word: u32, tokens: vec4u) -> vec4<bool> {
  return ((vec4u(word) >> (tokens % 32u)) & vec4u(1u)) == vec4u(1u);
}

// Which of the four tokens `seen` has, in the prompt or the reply, or with `half` 1 in the reply.
fn were_seen(half: u32, tokens: vec4u) -> vec4<bool> {
  return are_set(seen[slot_of(row) * SEEN_WORDS + half * SEEN_WORDS / 2u + tokens.x / 32u], tokens);
}

// The drafted tokens before this row count as if accept.wgsl had taken them, and in the same order.
fn are_repeated(tokens: vec4u) -> vec4<bool> {
  var repeated = were_seen(0u, tokens);
  for (var i = 0u; i < drafted_before(row); i++) { repeated |= tokens == vec4u(slots[fields_of(row) + DRAFT + i]); }
  return repeated;
}

fn shifts_of(tokens: vec4u, own: Settings) -> vec4f {
  var four = shifts(slot_of(row), tokens.x / 4u);
  var in_reply = were_seen(1u, tokens);
  for (var i = 0u; i < drafted_before(row); i++) {
    let drafted = tokens == vec4u(slots[fields_of(row) + DRAFT + i]);
    four = select(four, four - select(vec4f(own.frequency + own.presence), vec4f(own.frequency), in_reply), drafted);
    in_reply |= drafted;
  }
  return four;
}

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
  if (id.x >= GROUPS) { return; }
  row = id.y;
  let own = settings_of(row);
  var peak = vec4f(LOWEST);
  for (var quad = id.x; quad < QUADS; quad += GROUPS) {
    let tokens = 4u * quad + vec4u(0u, 1u, 2u, 3u);
    let logit = logits(row, quad);
    var score = logit;
    var is_barred = tokens >= vec4u(VOCABULARY);
    if (own.penalty != 1.0) {
      score = select(logit, select(logit * own.penalty, logit / own.penalty, logit > vec4f()), are_repeated(tokens));
    }
    if (own.is_shifted) { score += shifts_of(tokens, own); }
    if (own.is_guided) { is_barred |= are_set(barred[row * BARRED_WORDS + quad / 8u], tokens); }
    score = select(score, logit, logit <= vec4f(LOWEST)); // one that is ruled out must not overflow
    // Comparing with NaN is unspecified, so look at the exponent's bits.
    let exponent = bitcast<vec4u>(logit) & vec4u(0x7f800000u);
    score = select(score, vec4f(BROKEN), exponent == vec4u(0x7f800000u));
    score = select(score, vec4f(LOWEST), is_barred);
    store_scores(row, quad, score);
    peak = max(peak, score);
  }
  store_peaks(row, id.x, peak);
}
