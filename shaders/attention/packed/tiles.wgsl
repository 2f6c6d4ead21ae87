// What forward.wgsl and backward.wgsl share. A workgroup owns OWN rows of one head, which are queries
// or keys, and walks the other side OTHERS rows at a time. Each thread has a block of that tile: a
// mat4x4f with a column for each of four other rows, of one number for each of four own rows.
{% if unit %}
enable chromium_experimental_subgroup_matrix;
enable subgroups;
enable f16;
diagnostic(off, chromium.subgroup_matrix_uniformity); // offsets differ between subgroups only
{% endif %}

const ROWS = {{ q.rows }}u;
const WINDOW = {{ window or q.rows }}u;
const SHARING = {{ q.width // k.width }}u; // heads of queries to one of keys
const SCALE = {{ scale }}f;
const OWN = {{ own }}u;
const OTHERS = {{ others }}u;
const TEAM = OTHERS / 4; // the threads that have the same four own rows
const THREADS = OWN / 4 * TEAM;
const QUADS = {{ head_size // 4 }}u; // of a head
const WORDS = {{ head_words }}u; // the same, in words of 16 bytes
const DEPTH = {{ depth }}u; // of those, the chunk that is in workgroup memory at a time
const CHUNKS = WORDS / DEPTH;
const LINE = DEPTH | 1; // lines of an odd length spread over the memory's banks
const TABLE_LINE = OWN / 4 + 1;
const AFTER_OTHERS = OTHERS * LINE;

// The chunks of the other rows; then those of the own rows, or else a table of [OTHERS, OWN].
var<workgroup> words: array<vec4u, {{ words }}>;

// Either file makes the dot products of the staged rows (Dots, add_dots, block_of), and
// Σ weight · term for each own row (Sums, stage_weights, add_chunk, store_chunk).
{% include "attention/packed/matrices.wgsl" if unit else "attention/packed/registers.wgsl" %}


// The first key of the query in `row`.
fn first_key(row: u32, position: u32) -> u32 { return row - min(position, WINDOW - 1u); }

fn own_rows(first: u32, thread: u32) -> vec4u {
  return min(first + thread / TEAM * 4u + vec4u(0u, 1u, 2u, 3u), vec4u(ROWS - 1u));
}

fn other_rows(first: u32, thread: u32) -> vec4u {
  return first + thread % TEAM + TEAM * vec4u(0u, 1u, 2u, 3u);
}

// Where the table has each column of a thread's block.
fn block_places(thread: u32) -> vec4u { return AFTER_OTHERS + other_rows(0u, thread) * TABLE_LINE + thread / TEAM; }

fn four_words(at: vec4u) -> mat4x4f {
  return mat4x4f(bitcast<vec4f>(words[at.x]), bitcast<vec4f>(words[at.y]), bitcast<vec4f>(words[at.z]), bitcast<vec4f>(words[at.w]));
}

// The sum of a team's values, or else the largest.
fn over_team(value: vec4f, thread: u32, adds: bool) -> vec4f {
  words[thread] = bitcast<vec4u>(value);
  workgroupBarrier();
  let first = thread / TEAM * TEAM;
  var total = bitcast<vec4f>(words[first]);
  for (var member = 1u; member < TEAM; member++) {
    let each = bitcast<vec4f>(words[first + member]);
    total = select(max(total, each), total + each, adds);
  }
  workgroupBarrier();
  return total;
}

// The first row of a side of the tile, and its head.
struct Side { row: u32, head: u32 }

{# `pairs` names the tensors of each dot product, the own side first. `term` is the one that is summed. #}
{% set owns = pairs | map("first") | list %}
{% set staged = (owns + pairs | map("last") | list + [term]) | unique | list %}
{% for x in staged %}
const SIZE_{{ x }} = {{ "OWN" if x in owns else "OTHERS" }} * DEPTH;
alias Chunk_{{ x }} = array<vec4u, (SIZE_{{ x }} + THREADS - 1) / THREADS>; // a thread's share

fn fetch_{{ x }}(side: Side, chunk: u32, thread: u32) -> Chunk_{{ x }} {
  var share: Chunk_{{ x }};
  for (var first = 0u; first < SIZE_{{ x }}; first += THREADS) { // unroll
    let row = min(side.row + (first + thread) / DEPTH, ROWS - 1u);
    share[first / THREADS] = bitcast<vec4u>({{ x }}(row, side.head * WORDS + chunk * DEPTH + (first + thread) % DEPTH));
  }
  return share;
}

fn stage_{{ x }}(share: Chunk_{{ x }}, thread: u32) {
  for (var first = 0u; first < SIZE_{{ x }}; first += THREADS) { // unroll
    let at = {{ "AFTER_OTHERS + " if x in owns }}(first + thread) / DEPTH * LINE + (first + thread) % DEPTH;
    if (first + thread < SIZE_{{ x }}) { words[at] = share[first / THREADS]; }
  }
}
{% endfor %}

// With the first chunk of everything, so that those loads travel together.
struct Tile { own: Side, other: Side, {% for x in staged %}{{ x }}: Chunk_{{ x }}, {% endfor %}}

fn open_tile(own: Side, other: Side, thread: u32) -> Tile {
  return Tile(own, other, {% for x in staged %}fetch_{{ x }}({{ "own" if x in owns else "other" }}, 0u, thread), {% endfor %});
}

{% for a, b in pairs %}
// A thread's block of the dot products.
fn {{ a }}_dot_{{ b }}(tile: Tile, ids: Ids) -> mat4x4f {
  var dots: Dots;
  var own = tile.{{ a }};
  var other = tile.{{ b }};
  for (var next = 1u; next <= CHUNKS; next++) {
    stage_{{ a }}(own, ids.thread);
    stage_{{ b }}(other, ids.thread);
    workgroupBarrier();
    if (next < CHUNKS) {
      own = fetch_{{ a }}(tile.own, next, ids.thread);
      other = fetch_{{ b }}(tile.other, next, ids.thread);
    }
    add_dots(&dots, ids);
    workgroupBarrier();
  }
  return block_of(&dots, ids);
}
{% endfor %}

alias HeadSums = array<Sums, CHUNKS>;

fn add_terms(sums: ptr<function, HeadSums>, weights: mat4x4f, tile: Tile, ids: Ids) {
  stage_weights(weights, ids.thread);
  var share = tile.{{ term }};
  for (var chunk = 0u; chunk < CHUNKS; chunk++) { // unroll
    stage_{{ term }}(share, ids.thread);
    workgroupBarrier();
    if (chunk + 1u < CHUNKS) { share = fetch_{{ term }}(tile.other, chunk + 1u, ids.thread); }
    (*sums)[chunk] = add_chunk((*sums)[chunk], ids);
    workgroupBarrier();
  }
}

fn store_sums(sums: ptr<function, HeadSums>, factor: f32, own: Side, ids: Ids) {
  for (var chunk = 0u; chunk < CHUNKS; chunk++) { // unroll
    store_chunk((*sums)[chunk], factor, own.row, own.head * QUADS + chunk * QUADS / CHUNKS, ids);
  }
}
