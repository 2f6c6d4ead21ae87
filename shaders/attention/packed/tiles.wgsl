{# What forward.wgsl and backward.wgsl share. A workgroup owns OWN rows of one head, which are queries
   or keys, and walks the other side OTHERS rows at a time. Each thread has a block of that tile: a
   mat4x4f with a column for each of four other rows, of one number for each of four own rows.

   A head passes through workgroup memory in `chunks`. The products are in matrices.wgsl, or else in
   registers.wgsl. Either one defines:
     Dots, add_dots, block_of      the dot products of the rows that are staged
     stage_weights, add_chunk      Σ weight · term for each own row, in `Sums`
     store_sums, dot_of_words
   Loops that load, or that index registers, are unrolled: a driver may leave them as they are. #}
{% set threads, chunks = own * others // 16, head_words // depth %}
{% include "attention/packed/matrices.wgsl" if unit else "attention/packed/registers.wgsl" %}

const ROWS = {{ q.rows }}u;
const WINDOW = {{ window or q.rows }}u;
const SHARING = {{ q.width // k.width }}u; // heads of queries to one of keys
const SCALE = {{ scale }}f;
const OWN = {{ own }}u;
const OTHERS = {{ others }}u;
const TEAM = OTHERS / 4; // the threads that have the same four own rows
const THREADS = OWN / 4 * TEAM;
const QUADS = {{ head_size // 4 }}u;
const WORDS = {{ head_words }}u; // of a head, of 16 bytes each
const DEPTH = {{ depth }}u; // the words of a chunk
// Lines of an odd length spread over the banks of workgroup memory.
const LINE = DEPTH | 1;
const BLOCK_LINE = OWN / 4 + 1;
// The chunks of the other rows; then those of the own rows, or else a table of [OTHERS, OWN].
const AFTER_OTHERS = OTHERS * LINE;
var<workgroup> words: array<vec4u, {{ words }}>;

// The first key of the query in `row`.
fn first_key(row: u32, position: u32) -> u32 { return row - min(position, WINDOW - 1u); }

fn own_rows(first: u32, thread: u32) -> vec4u {
  return min(first + thread / TEAM * 4u + vec4u(0u, 1u, 2u, 3u), vec4u(ROWS - 1u));
}

fn other_rows(first: u32, thread: u32) -> vec4u {
  return first + thread % TEAM + TEAM * vec4u(0u, 1u, 2u, 3u);
}

// Where the table has each column of a thread's block.
fn block_places(thread: u32) -> vec4u { return AFTER_OTHERS + other_rows(0u, thread) * BLOCK_LINE + thread / TEAM; }

fn four_words(at: vec4u) -> mat4x4f {
  return mat4x4f(bitcast<vec4f>(words[at.x]), bitcast<vec4f>(words[at.y]), bitcast<vec4f>(words[at.z]), bitcast<vec4f>(words[at.w]));
}

{% for name, combined in (("team_sum", "total + each"), ("team_max", "max(total, each)")) %}
fn {{ name }}(value: vec4f, thread: u32) -> vec4f {
  words[thread] = bitcast<vec4u>(value);
  workgroupBarrier();
  let first = thread / TEAM * TEAM;
  var total = bitcast<vec4f>(words[first]);
  for (var member = 1u; member < TEAM; member++) {
    let each = bitcast<vec4f>(words[first + member]);
    total = {{ combined }};
  }
  workgroupBarrier();
  return total;
}
{% endfor %}

// The first row of a side of the tile, and its head.
struct Side { row: u32, head: u32 }

{% set owns = pairs | map("first") | list %}
{% set staged = (owns + pairs | map("last") | list + [term]) | unique | list %}
{% for x in staged %}
{% set count = own if x in owns else others %}
{% set turns = ceil_div(count * depth, threads) %}
alias Chunk_{{ x }} = array<vec4u, {{ turns }}>; // a thread's share

fn fetch_{{ x }}(side: Side, chunk: u32, thread: u32) -> Chunk_{{ x }} {
  return Chunk_{{ x }}(
  {% for slot in range(0, count * depth, threads) %}
    bitcast<vec4u>({{ x }}(min(side.row + ({{ slot }}u + thread) / DEPTH, ROWS - 1u), side.head * WORDS + chunk * DEPTH + ({{ slot }}u + thread) % DEPTH)),
  {% endfor %}
  );
}

fn stage_{{ x }}(chunk: Chunk_{{ x }}, thread: u32) {
  {% for slot in range(0, count * depth, threads) %}
  if ({{ slot }}u + thread < {{ count }}u * DEPTH) {
    words[{{ "AFTER_OTHERS + " if x in owns }}({{ slot }}u + thread) / DEPTH * LINE + ({{ slot }}u + thread) % DEPTH] = chunk[{{ loop.index0 }}];
  }
  {% endfor %}
}
{% endfor %}

// With the first chunk of everything, so that those loads travel together.
struct Tile { own: Side, other: Side, {% for x in staged %}{{ x }}: Chunk_{{ x }}, {% endfor %}}

fn open_tile(own: Side, other: Side, thread: u32) -> Tile {
  return Tile(own, other, {% for x in staged %}fetch_{{ x }}({{ "own" if x in owns else "other" }}, 0u, thread), {% endfor %});
}

{# Such as q_dot_k: a thread's block of the dot products of those two. #}
{% for a, b in pairs %}
fn {{ a }}_dot_{{ b }}(tile: Tile, ids: Ids) -> mat4x4f {
  var dots: Dots;
  var own = tile.{{ a }};
  var other = tile.{{ b }};
  for (var next = 1u; next <= WORDS / DEPTH; next++) {
    stage_{{ a }}(own, ids.thread);
    stage_{{ b }}(other, ids.thread);
    workgroupBarrier();
    if (next < WORDS / DEPTH) {
      own = fetch_{{ a }}(tile.own, next, ids.thread);
      other = fetch_{{ b }}(tile.other, next, ids.thread);
    }
    add_dots(&dots, ids);
    workgroupBarrier();
  }
  return block_of(&dots, ids);
}
{% endfor %}

fn add_terms(sums: ptr<function, Sums>, weights: mat4x4f, tile: Tile, ids: Ids) {
  stage_weights(weights, ids.thread);
  var terms = tile.{{ term }};
  {% for chunk in range(chunks) %}
  stage_{{ term }}(terms, ids.thread);
  workgroupBarrier();
  {{ "terms = fetch_%s(tile.other, %du, ids.thread);" % (term, chunk + 1) if not loop.last }}
  (*sums)[{{ chunk }}] = add_chunk((*sums)[{{ chunk }}], ids);
  workgroupBarrier();
  {% endfor %}
}
