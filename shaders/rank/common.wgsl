// A row's quads are dealt out to groups like cards. Tokens rank by their logits, and equals by
// their ids. A contender is a logit and its token.
const TOKENS = {{ logits.width }}u;
const QUADS = (TOKENS + 3u) / 4u;
const GROUPS = {{ groups.quads }}u;
const TURNS = (QUADS + GROUPS - 1u) / GROUPS;
const LAST = vec2f(-3e38, 3e38);
const FIRST = vec2f(3e38, -1.0);

fn better(a: vec2f, b: vec2f) -> vec2f {
  return select(b, a, a.x > b.x || (a.x == b.x && a.y < b.y));
}

fn four_logits(row: u32, quad: u32) -> vec4f {
  let inside = 4u * quad + vec4u(0u, 1u, 2u, 3u) < vec4u(TOKENS);
  return select(LAST.xxxx, logits(row, min(quad, QUADS - 1u)), inside);
}

// The group's best of those that rank below `above`.
fn best_below(row: u32, group: u32, above: vec2f) -> vec2f {
  var best = LAST;
  var fours: array<vec4f, TURNS>; // all loaded at once
  for (var turn = 0u; turn < TURNS; turn++) { fours[turn] = four_logits(row, group + turn * GROUPS); } // unroll
  for (var turn = 0u; turn < TURNS; turn++) { best = best_of(best, fours[turn], group + turn * GROUPS, above); } // unroll
  return best;
}

fn best_of(so_far: vec2f, four: vec4f, quad: u32, above: vec2f) -> vec2f {
  let tokens = vec4f(4u * quad + vec4u(0u, 1u, 2u, 3u));
  let left = select(LAST.xxxx, four, (four < above.xxxx) | ((four == above.xxxx) & (tokens > above.yyyy)));
  let peak = max(max(left.x, left.y), max(left.z, left.w));
  let peaks = select(LAST.yyyy, tokens, left == vec4f(peak));
  return better(so_far, vec2f(peak, min(min(peaks.x, peaks.y), min(peaks.z, peaks.w))));
}
