// y[rows, heads, size] = softmax(scale · q·kᵀ) · v, with a running maximum in place of a table of
// scores. It needs no optional feature. A workgroup takes BLOCKS blocks of four queries of one key
// head, and walks their keys a tile at a time. A vec4f holds one number for each query of a block.
const THREADS = {{ threads }}u;
const BLOCKS = {{ blocks }}u;
const TEAM = THREADS / BLOCKS; // the threads of one block
const LANES = {{ lanes }}u; // of those, the ones that share the dot products with four keys
const TILE = 4u * TEAM / LANES;
const SPLITS = {{ splits }}u; // grid z deals the tiles out, and merge.wgsl joins the results
const QUADS = {{ head_size // 4 }}u; // of a head
const OWN_KEYS = (TILE + TEAM - 1u) / TEAM; // a thread's, in the softmax
const OWN_QUADS = (QUADS + TEAM - 1u) / TEAM; // and of the result
const TOGETHER = {{ unrolled }}u; // keys whose values it loads before it uses any
const GROUP = {{ q.width // k.width }}u; // heads with the same keys
const QUERIES = {{ 1 if apart else q.rows }}u * GROUP; // that may share a workgroup: one row's, or all
const ONE_SEQUENCE = {{ (apart or (ring == k.rows and pages is undefined)) | lower }}; // among them
const LINE = THREADS + BLOCKS;
const HIDDEN = vec4f(-1e30);

{% from "attention/table.wgsl" import sequence_of %}
{% from "attention/scoring.wgsl" import scoring %}
{% include "attention/span.wgsl" %}
{{ scoring(scale, cap, sinks) }}
fn sequence_of(row: u32) -> u32 { return {{ sequence_of(positions, "row") }}; }

var<workgroup> parts: array<vec4f, 4 * LINE>; // of the dot products
var<workgroup> per_thread: array<vec4f, THREADS>;
var<workgroup> weights: array<vec4f, TILE * BLOCKS>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  const WORKGROUPS = (QUERIES + 4u * BLOCKS - 1u) / (4u * BLOCKS);
  let start = group.y / WORKGROUPS * QUERIES;
  var first = start + group.y % WORKGROUPS * 4u * BLOCKS;
  let last = min(first + 4u * BLOCKS, start + QUERIES) - 1u;
  if (ONE_SEQUENCE) {
    attend(group, thread, first, last);
    return;
  }
  // Each sequence has its own keys. Nearly always, there is only one in a workgroup.
  while (first <= last) {
    var row = last / GROUP;
    while (sequence_of(row) != sequence_of(first / GROUP)) { row--; }
    let end = min((row + 1u) * GROUP - 1u, last);
    attend(group, thread, first, end);
    workgroupBarrier();
    first = end + 1u;
  }
}

// For queries of one sequence. A later row's keys neither start nor end earlier.
fn attend(group: vec3u, thread: u32, first_query: u32, last_query: u32) {
  let block = thread % BLOCKS;
  let member = thread / BLOCKS; // of the block's team
  let queries = min(first_query + 4u * block + vec4u(0u, 1u, 2u, 3u), vec4u(last_query));
  let rows = queries / GROUP;
  let heads = group.x * GROUP + queries % GROUP;
  let key_start = group.x * QUADS;
  let firsts = vec4u(first_key(rows.x), first_key(rows.y), first_key(rows.z), first_key(rows.w));
  let lasts = vec4u(last_key(rows.x), last_key(rows.y), last_key(rows.z), last_key(rows.w));
  let first_row = first_query / GROUP;
  let first = first_key(first_row) + group.z * TILE;
  let last = last_key(last_query / GROUP);
  if (first > last) { return; }

  var peak = HIDDEN;
  var total = vec4f();
  var mixed: array<mat4x4f, OWN_QUADS>; // a quad of values for each query
  for (var start = first; start <= last; start += SPLITS * TILE) {
    // Dot products. Keys past the last repeat it, and are hidden below.
    let places = places_of(first_row, min(start + member / LANES * 4u + vec4u(0u, 1u, 2u, 3u), vec4u(last)));
    var dots = mat4x4f();
    for (var turn = 0u; turn < (QUADS + LANES - 1u) / LANES; turn++) {
      let quad = turn * LANES + member % LANES;
      if (QUADS % LANES != 0u && quad >= QUADS) { break; }
      let at = heads * QUADS + quad;
      let four_q = transpose(mat4x4f(q(rows.x, at.x), q(rows.y, at.y), q(rows.z, at.z), q(rows.w, at.w)));
      for (var j = 0u; j < 4u; j++) { dots[j] = add_products(dots[j], four_q, k(places[j], key_start + quad)); } // unroll
    }
    for (var j = 0u; j < 4u; j++) { parts[j * LINE + thread] = dots[j]; } // unroll
    workgroupBarrier();

    // Softmax: the keys are dealt out to the team. When a peak rises, the sums so far fade.
    var own_peak = peak;
    var scores: array<vec4f, OWN_KEYS>;
    var seen: array<vec4<bool>, OWN_KEYS>;
    for (var i = 0u; i < OWN_KEYS; i++) { // unroll
      let key = i * TEAM + member;
      seen[i] = (vec4u(start + key) >= firsts) & (vec4u(start + key) <= lasts) & vec4(key < TILE);
      var sum = vec4f();
      if (key < TILE) {
        let at = key % 4u * LINE + key / 4u * LANES * BLOCKS + block;
        for (var lane = 0u; lane < LANES; lane++) { sum += parts[at + lane * BLOCKS]; }
      }
      scores[i] = select(HIDDEN, scores_of(sum), seen[i]);
      own_peak = max(own_peak, scores[i]);
    }
    per_thread[thread] = own_peak;
    workgroupBarrier();
    let old_peak = peak;
    for (var other = 0u; other < min(TEAM, TILE); other++) { peak = max(peak, per_thread[other * BLOCKS + block]); }
    let fade = exp(old_peak - peak);
    total *= fade;
    for (var i = 0u; i < OWN_KEYS; i++) { // unroll
      let weight = select(vec4f(), exp(scores[i] - peak), seen[i]);
      total += weight;
      if (i * TEAM + member < TILE) { weights[(i * TEAM + member) * BLOCKS + block] = weight; }
    }
    workgroupBarrier();

    // Values: the quads of the head are dealt out to the team.
    for (var i = 0u; i < OWN_QUADS; i++) { mixed[i] = scale_columns(mixed[i], fade); } // unroll
    for (var key = 0u; key < TILE; key += TOGETHER) {
      if (member >= QUADS || start + key > last) { break; }
      var values: array<array<vec4f, OWN_QUADS>, TOGETHER>;
      for (var j = 0u; j < TOGETHER; j++) { // unroll
        let place = place_of(first_row, min(start + key + j, last));
        for (var i = 0u; i < OWN_QUADS; i++) { values[j][i] = v(place, key_start + min(i * TEAM + member, QUADS - 1u)); } // unroll
      }
      for (var j = 0u; j < TOGETHER; j++) { // unroll
        let four_weights = weights[(key + j) * BLOCKS + block];
        for (var i = 0u; i < OWN_QUADS; i++) { mixed[i] = add_weighted(mixed[i], four_weights, values[j][i]); } // unroll
      }
    }
  }

  per_thread[thread] = total;
  workgroupBarrier();
  total = vec4f();
  for (var other = 0u; other < min(TEAM, TILE); other++) { total += per_thread[other * BLOCKS + block]; }
  if (group.z == 0u) { total += sink_weights(heads, peak); }
  for (var j = 0u; j < 4u; j++) { // unroll
    if (first_query + 4u * block + j <= last_query) {
      let place = heads[j] * SPLITS + group.z;
      for (var i = 0u; i < OWN_QUADS; i++) { // unroll
        let quad = i * TEAM + member;
        if (quad < QUADS) { store_y(rows[j], place * QUADS + quad, mixed[i][j] / max(total[j], 1e-30)); }
      }
      if (member == 0u) { store_softmax(rows[j], place, vec4f(peak[j], total[j], 0.0, 0.0)); }
    }
  }
}

{% include "attention/blocks.wgsl" %}
