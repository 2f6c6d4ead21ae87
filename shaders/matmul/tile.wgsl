// The f32 tile. Both operands of a step are staged in workgroup memory, and each thread sums a few
// 4×4 blocks of y in registers. Either operand may be stored transposed.
{% include "matmul/common.wgsl" %}

{% set threads_m, threads_n = tile_m // 4 // blocks_m, tile_n // 4 // blocks_n %}
{% set threads = threads_m * threads_n %}
{% set ragged = k % (depth * splits) %}

{# An operand's tile is kept as 4×4 blocks of the quads that it has in storage, so staging never
   transposes. Each line is one quad longer than it needs to be, which spreads it over the banks. #}
{% macro staging(b, size, transposed) %}
{% set piece_quads = 4 if b.layout.quantized else 1 %}
{% set rows, quads = (depth, size // 4) if transposed else (size, depth // 4) %}
{% set pieces = quads // piece_quads %}
{% set turns = ceil_div(rows * pieces, threads) %}
{% set line = size // 4 + 1 %}
var<workgroup> {{ b.name }}_tile: array<vec4f, {{ depth * line }}>;
alias Fetched_{{ b.name }} = array<{{ "Run" if b.layout.quantized else "vec4f" }}, {{ turns }}>;

// This thread's share of one step, from storage. It is zero outside the operand.
fn fetch_{{ b.name }}(tile: u32, k_step: u32, thread: u32) -> Fetched_{{ b.name }} {
  var fetched: Fetched_{{ b.name }};
  {% for turn in range(turns) %}
  {
    let slot = {{ turn * threads }}u + thread;
    let row = {{ "k_step" if transposed else "tile" }} * {{ rows }}u + slot / {{ pieces }}u;
    let piece = {{ "tile" if transposed else "k_step" }} * {{ pieces }}u + slot % {{ pieces }}u;
    if ({{ "slot < %du" % (rows * pieces) if rows * pieces % threads else "true" }}
      {{- " && row < %du" % b.rows if b.rows % rows or transposed and ragged else "" }}
      {{- " && piece < %du" % b.pieces if b.pieces % pieces or not transposed and ragged else "" }}) {
      fetched[{{ turn }}] = {{ b.name }}(row, piece);
    }
  }
  {% endfor %}
  return fetched;
}

fn stage_{{ b.name }}(fetched: Fetched_{{ b.name }}, thread: u32) {
  {% for turn in range(turns) %}
  if ({{ "%du + thread < %du" % (turn * threads, rows * pieces) if rows * pieces % threads else "true" }}) {
    let row = ({{ turn * threads }}u + thread) / {{ pieces }}u;
    let first = ({{ turn * threads }}u + thread) % {{ pieces }}u * {{ piece_quads }}u;
    {% for i in range(piece_quads) %}
    {% set k_quad, block = ("row / 4u", "first + %du" % i) if transposed else ("first + %du" % i, "row / 4u") %}
    {{ b.name }}_tile[(row % 4u * {{ depth // 4 }}u + {{ k_quad }}) * {{ line }}u + {{ block }}] =
      {{ "run_quad(fetched[%d], %du)" % (turn, i) if b.layout.quantized else "fetched[%d]" % turn }};
    {% endfor %}
  }
  {% endfor %}
}

// A block whose column k holds four rows or columns of y's worth. Transposing registers is free.
fn block_{{ b.name }}(k_quad: u32, block: u32) -> mat4x4f {
  let at = k_quad * {{ line }}u + block;
  let stored = mat4x4f(
    {% for i in range(4) %}
    {{ b.name }}_tile[at + {{ i * depth // 4 * line }}u],
    {% endfor %}
  );
  return {{ "stored" if transposed else "transpose(stored)" }};
}
{% endmacro %}
{{ staging(x, tile_m, x_transposed) }}
{{ staging(w, tile_n, w_transposed) }}

@compute @workgroup_size({{ threads }})
fn main(
  @builtin(workgroup_id) group: vec3u,
  @builtin(local_invocation_index) thread: u32,
) {
  {{ "if (!enter(group.y)) { return; }" if groups is defined }}
  let thread_m = thread / {{ threads_n }}u;
  let thread_n = thread % {{ threads_n }}u;
  // Named sums stay in registers; an indexed array might not.
  {% for m in range(4 * blocks_m) %}
  {% for n in range(blocks_n) %}
  var sum{{ m }}_{{ n }} = vec4f();
  {% endfor %}
  {% endfor %}

  var next_x = fetch_x(group.y, group.z * STEPS, thread);
  var next_w = fetch_w(group.x, group.z * STEPS, thread);
  for (var turn = 0u; turn < STEPS; turn++) {
    stage_x(next_x, thread);
    stage_w(next_w, thread);
    workgroupBarrier();
    let next_step = group.z * STEPS + min(turn + 1u, STEPS - 1u);
    next_x = fetch_x(group.y, next_step, thread); // these loads travel while the sums are made
    next_w = fetch_w(group.x, next_step, thread);
    for (var k_quad = 0u; k_quad < {{ depth // 4 }}u; k_quad++) {
      {% for n in range(blocks_n) %}
      let w{{ n }} = block_w(k_quad, {{ n * threads_n }}u + thread_n);
      {% endfor %}
      {% for block in range(blocks_m) %}
      let x{{ block }} = block_x(k_quad, {{ block * threads_m }}u + thread_m);
      {% for k in range(4) %}
      {% for m in range(4 * block, 4 * block + 4) %}
      {% for n in range(blocks_n) %}
      sum{{ m }}_{{ n }} = fma(vec4f(x{{ block }}[{{ k }}][{{ m % 4 }}]), w{{ n }}[{{ k }}], sum{{ m }}_{{ n }});
      {% endfor %}
      {% endfor %}
      {% endfor %}
      {% endfor %}
    }
    workgroupBarrier();
  }

  let first_row = group.y * {{ tile_m }}u + 4u * thread_m;
  let first_quad = group.x * {{ tile_n // 4 }}u + thread_n;
  {% for m in range(4 * blocks_m) %}
  {% for n in range(blocks_n) %}
  store_inside(first_row + {{ m // 4 * 4 * threads_m + m % 4 }}u, first_quad + {{ n * threads_n }}u, group.z, sum{{ m }}_{{ n }});
  {% endfor %}
  {% endfor %}
}
