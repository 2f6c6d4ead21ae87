{# What forward.wgsl and backward.wgsl share. A workgroup owns OWN rows of one head, which are queries
   or keys, and walks the other side OTHERS rows at a time. Each thread has a block of that tile: a
   mat4x4f with a column for each of four other rows, of one number for each of four own rows.

   The products are in matrices.wgsl, or else in registers.wgsl. Either one defines:
     Dots, add_dots, block_of   the dot products of the rows that are staged
     Sums, add_terms            Σ weight · term over a tile, for each own row
     store_sums, dot_of_words #}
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
const DEPTH = {{ depth }}u; // the words of a row that are staged at a time
// Lines of an odd length spread over the banks of workgroup memory.
const LINE = DEPTH | 1;
const BLOCK_LINE = OWN / 4 + 1;
var<workgroup> words: array<vec4u, {{ words }}>;

// The first key of the query in `row`.
fn first_key(row: u32, position: u32) -> u32 { return row - min(position, WINDOW - 1u); }

fn own_rows(first: u32, thread: u32) -> vec4u {
  return min(first + thread / TEAM * 4u + vec4u(0u, 1u, 2u, 3u), vec4u(ROWS - 1u));
}

fn other_rows(first: u32, thread: u32) -> vec4u {
  return first + thread % TEAM + TEAM * vec4u(0u, 1u, 2u, 3u);
}

// Where a table of [OTHERS, OWN] in `words` has each column of a thread's block.
fn block_places(thread: u32) -> vec4u { return other_rows(0u, thread) * BLOCK_LINE + thread / TEAM; }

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

{# Such as q_dot_k: a thread's block of the dot products of those two. #}
{% for a, b in pairs %}
fn {{ a }}_dot_{{ b }}(own: Side, other: Side, ids: Ids) -> mat4x4f {
  var dots: Dots;
  for (var first = 0u; first < WORDS; first += DEPTH) {
    {% for x, side, count, start in ((a, "own", "OWN", "0u"), (b, "other", "OTHERS", "OWN")) %}
    for (var turn = 0u; turn < ({{ count }} * DEPTH + THREADS - 1u) / THREADS; turn++) {
      let row = (turn * THREADS + ids.thread) / DEPTH;
      let word = (turn * THREADS + ids.thread) % DEPTH;
      let bits = bitcast<vec4u>({{ x }}(min({{ side }}.row + row, ROWS - 1u), {{ side }}.head * WORDS + first + word));
      if ({{ count }} * DEPTH % THREADS == 0 || row < {{ count }}) { words[({{ start }} + row) * LINE + word] = bits; }
    }
    {% endfor %}
    workgroupBarrier();
    add_dots(&dots, ids);
    workgroupBarrier();
  }
  return block_of(&dots, ids);
}
{% endfor %}
