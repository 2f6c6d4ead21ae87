// y[rows, heads, size] = softmax(scale · q·kᵀ) · v for a prompt, as two tiled products over a paged
// cache. A workgroup takes 32 rows of one head, and their keys a tile at a time. A vec4f holds one
// number for each row of a block: rows b, b + 8, b + 16 and b + 24.
const THREADS = 256u;
const QUADS = {{ head_size // 4 }}u; // of a head
const GROUP = {{ q.width // k.width }}u; // heads with the same keys
const PAGE = {{ ring }}u;
const HIDDEN = vec4f(-1e30);

// For the scores, a thread takes one block and OWN_KEYS keys.
const OWN_KEYS = {{ keys }}u;
const TILE = 32u * OWN_KEYS;
const DEPTH = {{ depth }}u; // the quads of each key that are staged at a time
const LINE = DEPTH + 1u; // an odd length spreads the lines over the banks
const TURNS = TILE * DEPTH / THREADS;

// For the values, it takes some blocks and some quads of the head.
const ACROSS = min(QUADS, 64u);
const OWN_QUADS = QUADS / ACROSS;
const OWN_BLOCKS = 8u * ACROSS / THREADS;
const TOGETHER = {{ unrolled }}u; // keys whose values it loads before it uses any

{% from "common/team.wgsl" import numbering %}
{% from "attention/scoring.wgsl" import scoring %}
{% include "attention/span.wgsl" %}
{% include "attention/by_sequence.wgsl" %}
{{ numbering(0) }}
{{ scoring(scale, cap, sinks) }}

var<workgroup> staged_q: array<vec4f, 32 * LINE>;
var<workgroup> staged: array<vec4f, TILE * max(LINE, 8u)>; // keys, and then their weights
var<workgroup> per_thread: array<vec4f, THREADS>;
var<workgroup> fades: array<vec4f, 8>;

// A thread's share of the next DEPTH quads of the queries and the keys.
struct Fetched { q: vec4f, k: array<vec4f, TURNS> }

fn fetch(head: u32, q_row: u32, places: array<u32, TURNS>, quad: u32) -> Fetched {
  var fetched: Fetched;
  fetched.q = q(q_row, head * QUADS + quad);
  for (var i = 0u; i < TURNS; i++) { fetched.k[i] = k(places[i], head / GROUP * QUADS + quad); } // unroll
  return fetched;
}

// The first of a thread's keys in a tile. It has each fourth after that one too.
fn first_own_key(thread: u32) -> u32 { return thread / 32u * 4u * OWN_KEYS + thread / 8u % 4u; }

// q·k for the thread's block and keys, in the tile that begins at `start`.
fn dots_of(group: vec3u, thread: u32, first_row: u32, start: u32, last: u32) -> array<vec4f, OWN_KEYS> {
  let q_row = 32u * group.y + thread / DEPTH % 32u;
  var places: array<u32, TURNS>;
  for (var i = 0u; i < TURNS; i++) { places[i] = place_of(first_row, min(start + i * THREADS / DEPTH + thread / DEPTH, last)); } // unroll
  var next = fetch(group.x, q_row, places, thread % DEPTH);
  var dots: array<vec4f, OWN_KEYS>;
  for (var first_quad = 0u; first_quad < QUADS; first_quad += DEPTH) {
    let own = thread / DEPTH * LINE + thread % DEPTH;
    if (thread < 32u * DEPTH) { staged_q[own] = next.q; }
    for (var i = 0u; i < TURNS; i++) { staged[i * THREADS / DEPTH * LINE + own] = next.k[i]; } // unroll
    workgroupBarrier();
    next = fetch(group.x, q_row, places, (first_quad + DEPTH) % QUADS + thread % DEPTH);
    if (start + first_own_key(thread) <= last) {
      for (var quad = 0u; quad < DEPTH; quad++) { // unroll
        let at = thread % 8u * LINE + quad;
        let four_q = transpose(mat4x4f(staged_q[at], staged_q[at + 8u * LINE], staged_q[at + 16u * LINE], staged_q[at + 24u * LINE]));
        for (var j = 0u; j < OWN_KEYS; j++) { // unroll
          dots[j] = add_products(dots[j], four_q, staged[first_own_key(thread) * LINE + (4u * j * LINE + quad)]);
        }
      }
    }
    workgroupBarrier();
  }
  return dots;
}

fn attend(group: vec3u, ids: Ids, first_row: u32, last_row: u32) {
  let thread = thread_of(ids);
  let block = thread % 8u;
  let first_block = thread / ACROSS * OWN_BLOCKS;
  let own_quad = thread % ACROSS;
  let rows = clamp(32u * group.y + block + vec4u(0u, 8u, 16u, 24u), vec4u(first_row), vec4u(last_row));
  let firsts = vec4u(first_key(rows.x), first_key(rows.y), first_key(rows.z), first_key(rows.w));
  let lasts = vec4u(last_key(rows.x), last_key(rows.y), last_key(rows.z), last_key(rows.w));
  let last = last_key(last_row);

  var peak = HIDDEN;
  var total = vec4f();
  var mixed: array<array<mat4x4f, OWN_QUADS>, OWN_BLOCKS>; // a quad of values for each row
  for (var start = first_key(first_row) / PAGE * PAGE; start <= last; start += TILE) {
    var scores = dots_of(group, thread, first_row, start, last);

    // Softmax. When a row's peak rises, what it has summed so far fades.
    let old_peak = peak;
    var seen: array<vec4<bool>, OWN_KEYS>;
    for (var j = 0u; j < OWN_KEYS; j++) { // unroll
      let key = vec4u(start + first_own_key(thread) + 4u * j);
      seen[j] = (key >= firsts) & (key <= lasts);
      scores[j] = select(HIDDEN, scores_of(scores[j]), seen[j]);
      peak = max(peak, scores[j]);
    }
    per_thread[thread] = peak;
    workgroupBarrier();
    for (var other = block; other < THREADS; other += 8u) { peak = max(peak, per_thread[other]); }
    let fade = exp(old_peak - peak);
    total *= fade;
    if (thread < 8u) { fades[block] = fade; }
    for (var j = 0u; j < OWN_KEYS; j++) { // unroll
      let weight = select(vec4f(), exp(scores[j] - peak), seen[j]);
      total += weight;
      staged[(first_own_key(thread) + 4u * j) * 8u + block] = weight;
    }
    workgroupBarrier();

    // Values.
    for (var b = 0u; b < OWN_BLOCKS; b++) { // unroll
      for (var i = 0u; i < OWN_QUADS; i++) { mixed[b][i] = scale_columns(mixed[b][i], fades[first_block + b]); } // unroll
    }
    for (var first = 0u; first < TILE && start + first <= last; first += TOGETHER) {
      let first_place = place_of(first_row, start + first);
      var values: array<array<vec4f, OWN_QUADS>, TOGETHER>;
      for (var j = 0u; j < TOGETHER; j++) { // unroll
        let place = first_place + min(j, last - start - first);
        for (var i = 0u; i < OWN_QUADS; i++) { values[j][i] = v(place, group.x / GROUP * QUADS + i * ACROSS + own_quad); } // unroll
      }
      for (var j = 0u; j < TOGETHER; j++) { // unroll
        for (var b = 0u; b < OWN_BLOCKS; b++) { // unroll
          let weights = staged[first * 8u + first_block + (8u * j + b)];
          for (var i = 0u; i < OWN_QUADS; i++) { mixed[b][i] = add_weighted(mixed[b][i], weights, values[j][i]); } // unroll
        }
      }
    }
    workgroupBarrier();
  }

  if (thread < 8u) { total += sink_weights(vec4u(group.x), peak); }
  per_thread[thread] = total;
  workgroupBarrier();
  for (var b = 0u; b < OWN_BLOCKS; b++) { // unroll
    total = vec4f();
    for (var other = first_block + b; other < THREADS; other += 8u) { total += per_thread[other]; }
    for (var r = 0u; r < 4u; r++) { // unroll
      let row = 32u * group.y + first_block + b + 8u * r;
      if (first_row <= row && row <= last_row) {
        for (var i = 0u; i < OWN_QUADS; i++) { store_y(row, group.x * QUADS + i * ACROSS + own_quad, mixed[b][i][r] / total[r]); } // unroll
      }
    }
  }
}

{% include "attention/blocks.wgsl" %}
