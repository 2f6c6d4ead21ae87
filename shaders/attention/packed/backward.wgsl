{% include "attention/packed/tiles.wgsl" %}
{% from "attention/scoring.wgsl" import capped %}

// One gradient of forward.wgsl. With the shares p made again, and the slopes s = p (dy·v − dy·y):
//   dq = scale Σ s k,  dk = scale Σ s q,  dv = Σ p dy.
// Every sum has one owner, and a fixed order. The dispatch for dq comes first, and leaves
//   terms: [rows, heads] of (log of the denominator, dy·y, position, 0)
// Those for dk and dv give each head of queries its own part: [rows, SHARING, key heads, size].

fn shares_of(dots: vec4f, log_total: vec4f, seen: vec4<bool>) -> vec4f {
  return select(vec4f(), exp(min({{ capped("dots * SCALE", cap) }} - log_total, vec4f(1.0))), seen);
}

fn slopes_of(dots: vec4f, shares: vec4f, surplus: vec4f) -> vec4f {
  {% if cap %}
  let tanh_of_score = {{ capped("dots * SCALE", cap) }} / {{ cap }};
  return shares * surplus * (1.0 - tanh_of_score * tanh_of_score);
  {% else %}
  return shares * surplus;
  {% endif %}
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, ids: Ids) {
  let head = group.x;
  let rows = own_rows(group.y * OWN, ids.thread);
  var sums: HeadSums;
{% if term == "k" %}
  var own_part = vec4f();
  for (var word = head * WORDS + ids.thread % TEAM; word < (head + 1u) * WORDS; word += TEAM) {
    for (var i = 0u; i < 4u; i++) { own_part[i] += dot_of_words(dy(rows[i], word), attended(rows[i], word)); }
  }
  var own = transpose(mat4x4f(softmax(rows.x, head), softmax(rows.y, head), softmax(rows.z, head), softmax(rows.w, head)));
  own[1] = over_team(own_part, ids.thread, true);
  let member = ids.thread % TEAM;
  if (member < 4u) { store_terms(rows[member], head, transpose(own)[member]); }

  let queries = Side(group.y * OWN, head);
  let firsts = rows - min(vec4u(own[2]), vec4u(WINDOW - 1u));
  let end = min(queries.row + OWN, ROWS);
  for (var start = first_key(queries.row, u32(softmax(queries.row, head).z)); start < end; start += OTHERS) {
    let tile = open_tile(queries, Side(start, head / SHARING), ids.thread);
    var weights = q_dot_k(tile, ids);
    let gains = dy_dot_v(tile, ids);
    for (var j = 0u; j < 4u; j++) {
      let key = vec4u(other_rows(start, ids.thread)[j]);
      let shares = shares_of(weights[j], own[0], (key >= firsts) & (key <= rows));
      weights[j] = slopes_of(weights[j], shares, gains[j] - own[1]);
    }
    add_terms(&sums, weights, tile, ids);
  }
  store_sums(&sums, SCALE, queries, ids);
{% else %}
  // The last key's queries go furthest: to the end of its window or of its sequence.
  let keys = Side(group.y * OWN, head / SHARING);
  let last = min(keys.row + OWN, ROWS) - 1u;
  let end = min(last + min({{ longest }}u - u32(terms(last, head).z), WINDOW), ROWS);
  for (var start = keys.row; start < end; start += OTHERS) {
    let tile = open_tile(keys, Side(start, head), ids.thread);
    let four = min(other_rows(start, ids.thread), vec4u(ROWS - 1u));
    let others = mat4x4f(terms(four.x, head), terms(four.y, head), terms(four.z, head), terms(four.w, head));
    var weights = k_dot_q(tile, ids);
    {{ "let gains = v_dot_dy(tile, ids);" if term == "q" }}
    for (var j = 0u; j < 4u; j++) {
      let row = other_rows(start, ids.thread)[j];
      let other = others[j];
      let seen = (rows <= vec4u(row)) & (rows >= vec4u(first_key(row, u32(other.z)))) & vec4(row < end);
      let shares = shares_of(weights[j], other.xxxx, seen);
      weights[j] = {{ "slopes_of(weights[j], shares, gains[j] - other.y)" if term == "q" else "shares" }};
    }
    add_terms(&sums, weights, tile, ids);
  }
  const KEY_HEADS = {{ k.quads }}u / WORDS;
  store_sums(&sums, {{ "SCALE" if term == "q" else "1.0" }}, Side(keys.row, head % SHARING * KEY_HEADS + keys.head), ids);
{% endif %}
}
