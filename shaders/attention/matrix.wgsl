// As tile.wgsl, on the GPU's matrix units, with q, k and v staged as words of eight f16. A workgroup
// takes 32 rows of one head. Threads cannot see inside a matrix, so the scores and the results pass
// through workgroup memory, where a team of threads takes each row.
enable chromium_experimental_subgroup_matrix;
enable subgroups;
enable f16;
diagnostic(off, chromium.subgroup_matrix_uniformity); // offsets differ between subgroups only

const SUBGROUPS = {{ subgroups }}u;
const LANES = {{ lanes }}u;
const THREADS = SUBGROUPS * LANES;
const TEAM = THREADS / 32u;
const UNIT = {{ unit }}u; // the side of a matrix
const ROW_UNITS = 32u / UNIT;
const WORDS = {{ head_size // 8 }}u; // of a head
const GROUP = {{ q.width // k.width }}u; // heads with the same keys
const HIDDEN = -1e30f;
const HEADROOM = 8.0; // fading the sums is dear, so a row keeps its peak until a score is this far above it

// For the scores, each subgroup takes one page of keys.
const PAGE = {{ ring }}u;
const TILE = SUBGROUPS * PAGE;
const DEPTH = {{ depth }}u; // the words of each key that are staged at a time
const KEY_TURNS = TILE * DEPTH / THREADS;
const QUERY_TURNS = 32u * DEPTH / THREADS;
const OWN_QUADS = TILE / 4u / TEAM; // a thread's, of a row's scores

// For the values, each takes OWN numbers of the head.
const OWN = 8u * WORDS / SUBGROUPS;
const TAKEN = {{ taken }}u; // keys whose values are staged at a time
const VALUE_TURNS = TAKEN * WORDS / THREADS;
const PART = min(OWN, PAGE); // of those numbers, as many as fit in workgroup memory at once

// `words` holds in turn: keys and queries; scores; weights and values. Each line is a word longer
// than it needs to be, which spreads the lines over the banks.
const KEY_LINE = DEPTH + 1u;
const SCORE_LINE = TILE / 4u + 1u;
const WEIGHT_LINE = TILE / 8u + 1u;
const VALUE_LINE = WORDS + 1u;
const FIRST_QUERY = TILE * KEY_LINE;
const FIRST_VALUE = 32u * WEIGHT_LINE;
var<workgroup> words: array<vec4u, max(max(FIRST_QUERY + 32 * KEY_LINE, 32 * SCORE_LINE), FIRST_VALUE + TAKEN * VALUE_LINE)>;
var<workgroup> fadings: u32;

alias Left = subgroup_matrix_left<f16, UNIT, UNIT>;
alias Right = subgroup_matrix_right<f16, UNIT, UNIT>;
alias Sums = subgroup_matrix_result<f32, UNIT, UNIT>;
alias Mixed = array<array<Sums, OWN / UNIT>, ROW_UNITS>;

{% from "common/team.wgsl" import numbering, reduction %}
{% from "attention/scoring.wgsl" import scoring %}
{% include "attention/span.wgsl" %}
{% include "attention/by_sequence.wgsl" %}
{{ numbering(lanes) }}
{{ reduction("team_peak", "max", subgroups * lanes, subgroups * lanes // 32, lanes, "f32") }}
{{ reduction("team_total", "sum", subgroups * lanes, subgroups * lanes // 32, lanes, "f32") }}
{{ scoring(scale, cap, sinks) }}

// A thread's share of the next DEPTH words of the queries and the keys.
struct Fetched { q: array<vec4u, QUERY_TURNS>, k: array<vec4u, KEY_TURNS> }

fn fetch(group: vec3u, thread: u32, places: array<u32, KEY_TURNS>, first_word: u32) -> Fetched {
  let word = first_word + thread % DEPTH;
  var fetched: Fetched;
  for (var i = 0u; i < KEY_TURNS; i++) { fetched.k[i] = k(places[i], group.x / GROUP * WORDS + word); } // unroll
  for (var i = 0u; i < QUERY_TURNS; i++) { // unroll
    fetched.q[i] = q(32u * group.y + i * THREADS / DEPTH + thread / DEPTH, group.x * WORDS + word);
  }
  return fetched;
}

// Leaves q·k in `words`, as [32, TILE], for the tile that begins at `start`.
fn stage_dots(group: vec3u, thread: u32, ids: Ids, first_row: u32, start: u32, last: u32) {
  let subgroup = ids.subgroup % SUBGROUPS; // a browser checks each matrix's bounds, unless its function shows them
  var places: array<u32, KEY_TURNS>;
  for (var i = 0u; i < KEY_TURNS; i++) { places[i] = place_of(first_row, min(start + i * THREADS / DEPTH + thread / DEPTH, last)); } // unroll
  var next = fetch(group, thread, places, 0u);
  var dots: array<array<Sums, PAGE / UNIT>, ROW_UNITS>;
  for (var first_word = 0u; first_word < WORDS; first_word += DEPTH) {
    let own = thread / DEPTH * KEY_LINE + thread % DEPTH;
    for (var i = 0u; i < KEY_TURNS; i++) { words[i * THREADS / DEPTH * KEY_LINE + own] = next.k[i]; } // unroll
    for (var i = 0u; i < QUERY_TURNS; i++) { words[FIRST_QUERY + i * THREADS / DEPTH * KEY_LINE + own] = next.q[i]; } // unroll
    workgroupBarrier();
    next = fetch(group, thread, places, (first_word + DEPTH) % WORDS);
    for (var word = 0u; word < DEPTH; word += UNIT / 8u) { // unroll
      var keys: array<Right, PAGE / UNIT>;
      for (var j = 0u; j < PAGE / UNIT; j++) { // unroll
        keys[j] = subgroupMatrixLoad<Right, col_major>(&words, subgroup * PAGE * KEY_LINE + (j * UNIT * KEY_LINE + word), KEY_LINE);
      }
      for (var i = 0u; i < ROW_UNITS; i++) { // unroll
        let queries = subgroupMatrixLoad<Left, row_major>(&words, FIRST_QUERY + i * UNIT * KEY_LINE + word, KEY_LINE);
        for (var j = 0u; j < PAGE / UNIT; j++) { dots[i][j] = subgroupMatrixMultiplyAccumulate(queries, keys[j], dots[i][j]); } // unroll
      }
    }
    workgroupBarrier();
  }
  for (var i = 0u; i < ROW_UNITS; i++) { // unroll
    for (var j = 0u; j < PAGE / UNIT; j++) { // unroll
      subgroupMatrixStore<row_major>(&words, subgroup * (PAGE / 4u) + (i * UNIT * SCORE_LINE + j * UNIT / 4u), dots[i][j], SCORE_LINE);
    }
  }
  workgroupBarrier();
}

// Keys past the last repeat it: a weight of 0 would not hide a NaN that an earlier sequence left.
fn fetch_values(head: u32, thread: u32, row: u32, key: u32, last: u32) -> array<vec4u, VALUE_TURNS> {
  let first = min(key, last);
  let first_place = place_of(row, first);
  var values: array<vec4u, VALUE_TURNS>;
  for (var i = 0u; i < VALUE_TURNS; i++) { // unroll
    let item = i * THREADS + thread;
    values[i] = v(first_place + min(item / WORDS, last - first), head / GROUP * WORDS + item % WORDS);
  }
  return values;
}

// Adds the staged values of the TAKEN keys from `key` on, by their weights.
fn add_values(mixed: ptr<function, Mixed>, ids: Ids, key: u32) {
  let subgroup = ids.subgroup % SUBGROUPS;
  for (var n = 0u; n < TAKEN; n += UNIT) { // unroll
    var weights: array<Left, ROW_UNITS>;
    for (var i = 0u; i < ROW_UNITS; i++) { // unroll
      weights[i] = subgroupMatrixLoad<Left, row_major>(&words, key % TILE / 8u + (i * UNIT * WEIGHT_LINE + n / 8u), WEIGHT_LINE);
    }
    for (var j = 0u; j < OWN / UNIT; j++) { // unroll
      let at = subgroup * (OWN / 8u) + (FIRST_VALUE + n * VALUE_LINE + j * UNIT / 8u);
      let values = subgroupMatrixLoad<Right, row_major>(&words, at, VALUE_LINE);
      for (var i = 0u; i < ROW_UNITS; i++) { (*mixed)[i][j] = subgroupMatrixMultiplyAccumulate(weights[i], values, (*mixed)[i][j]); } // unroll
    }
  }
}

// Multiplies each row's sums by its team's `factor`. They then go back to `mixed`, or else to y.
fn scale_rows(mixed: ptr<function, Mixed>, factor: f32, back: bool, group: vec3u, thread: u32, ids: Ids, is_own: bool) {
  const PART_QUADS = PART / 4u;
  let subgroup = ids.subgroup % SUBGROUPS;
  for (var first = 0u; first < OWN; first += PART) { // unroll
    for (var i = 0u; i < ROW_UNITS; i++) { // unroll
      for (var j = 0u; j < PART / UNIT; j++) { // unroll
        let at = subgroup * PART_QUADS + (i * UNIT * SCORE_LINE + j * UNIT / 4u);
        subgroupMatrixStore<row_major>(&words, at, (*mixed)[i][first / UNIT + j], SCORE_LINE);
      }
    }
    workgroupBarrier();
    for (var turn = 0u; turn < SUBGROUPS * PART_QUADS / TEAM; turn++) {
      let column = turn * TEAM + thread % TEAM;
      let at = thread / TEAM * SCORE_LINE + column;
      let scaled = bitcast<vec4f>(words[at]) * factor;
      let quad = column / PART_QUADS * (OWN / 4u) + first / 4u + column % PART_QUADS;
      if (back) { words[at] = bitcast<vec4u>(scaled); }
      else if (is_own) { store_y(32u * group.y + thread / TEAM, group.x * 2u * WORDS + quad, scaled); }
    }
    workgroupBarrier();
    if (back) {
      for (var i = 0u; i < ROW_UNITS; i++) { // unroll
        for (var j = 0u; j < PART / UNIT; j++) { // unroll
          let at = subgroup * PART_QUADS + (i * UNIT * SCORE_LINE + j * UNIT / 4u);
          (*mixed)[i][first / UNIT + j] = subgroupMatrixLoad<Sums, row_major>(&words, at, SCORE_LINE);
        }
      }
      workgroupBarrier();
    }
  }
}

fn attend(group: vec3u, ids: Ids, first_row: u32, last_row: u32) {
  let thread = ids.subgroup % SUBGROUPS * LANES + ids.lane % LANES;
  let own_row = thread / TEAM;
  let member = thread % TEAM;
  let row = clamp(32u * group.y + own_row, first_row, last_row);
  let is_own = row == 32u * group.y + own_row;
  let range = select(vec2u(1u, 0u), vec2u(first_key(row), last_key(row)), is_own);
  let last = last_key(last_row);

  var peak = HIDDEN;
  var total = 0.0;
  var faded = workgroupUniformLoad(&fadings);
  var mixed: Mixed;
  for (var start = first_key(first_row) / PAGE * PAGE; start <= last; start += TILE) {
    stage_dots(group, thread, ids, first_row, start, last);
    var next = fetch_values(group.x, thread, first_row, start, last); // these travel during the softmax

    // A thread takes pairs of quads, as each pair of weights becomes one word.
    var scores: array<vec4f, OWN_QUADS>;
    var seen: array<vec4<bool>, OWN_QUADS>;
    var bests = vec4f(HIDDEN);
    for (var n = 0u; n < OWN_QUADS; n++) { // unroll
      let quad = 2u * (n / 2u * TEAM + member) + n % 2u;
      let keys = start + 4u * quad + vec4u(0u, 1u, 2u, 3u);
      seen[n] = (keys >= range.xxxx) & (keys <= range.yyyy);
      scores[n] = select(vec4f(HIDDEN), scores_of(bitcast<vec4f>(words[own_row * SCORE_LINE + quad])), seen[n]);
      bests = max(bests, scores[n]);
    }
    let best = team_peak(max(max(bests.x, bests.y), max(bests.z, bests.w)), thread);
    let old_peak = peak;
    peak = select(peak, best, best > peak + HEADROOM);
    let fade = exp(old_peak - peak);
    total *= fade;
    if (member == 0u && peak != old_peak && old_peak != HIDDEN) { fadings = faded + 1u; }
    if (workgroupUniformLoad(&fadings) != faded) {
      faded++;
      scale_rows(&mixed, fade, true, group, thread, ids, is_own);
    }
    for (var n = 0u; n < OWN_QUADS; n += 2u) { // unroll
      let low = select(vec4f(), exp(scores[n] - peak), seen[n]);
      let high = select(vec4f(), exp(scores[n + 1u] - peak), seen[n + 1u]);
      total += dot(low + high, vec4f(1.0));
      let halves = vec4u(pack2x16float(low.xy), pack2x16float(low.zw), pack2x16float(high.xy), pack2x16float(high.zw));
      words[own_row * WEIGHT_LINE + n / 2u * TEAM + member] = halves;
    }

    for (var key = 0u; key < TILE && start + key <= last; key += TAKEN) {
      for (var i = 0u; i < VALUE_TURNS; i++) { // unroll
        words[FIRST_VALUE + i * THREADS + thread + (i * THREADS + thread) / WORDS] = next[i];
      }
      workgroupBarrier();
      next = fetch_values(group.x, thread, first_row, start + key + TAKEN, last);
      add_values(&mixed, ids, key);
      workgroupBarrier();
    }
  }

  total = team_total(total, thread) + sink_weights(vec4u(group.x), vec4f(peak)).x;
  scale_rows(&mixed, 1.0 / total, false, group, thread, ids, is_own);
}
