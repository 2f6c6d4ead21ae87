// 8-bit dot products: one instruction multiplies four pairs. x comes as blocks of 32 bytes from
// quantize.wgsl, and w's bytes are used as they are. Both are staged in workgroup memory. A thread
// sums `rows` × `quads` quads of y, and applies the scales once for each block.
{% include "matmul/common.wgsl" %}

{% set threads_m, threads_n = tile_m // rows, tile_n // 4 // quads %}
{% set threads, blocks = threads_m * threads_n, depth // 32 %}
{% set has_offsets = w.layout.quantized and w.layout.zero is none %}
{% set two_scales = w.layout.scale_weights == 16 %}
{% set all_blocks = ceil_div(k, 32) %}
const_assert {{ (not (has_offsets and two_scales)) | lower }};

// x's terms are its scale and its sum. w's are its scale and its offset, or a scale for each half.
struct Block {
  low: vec4u,
  high: vec4u,
  terms: vec2f,
}

{% macro staging(b, size) %}
{% set turns = ceil_div(size * blocks, threads) %}
var<workgroup> {{ b.name }}_bytes: array<vec4u, {{ 2 * blocks * size }}>;
var<workgroup> {{ b.name }}_terms: array<vec2f, {{ blocks * size }}>;

// Neighbouring threads multiply neighbouring slots, and a thread's quad of y takes four rows of w.
fn {{ b.name }}_row(slot: u32) -> u32 {
  return {{ "slot %% %du * 4u + slot / %du" % (size // 4, size // 4) if b is sameas w else "slot" }};
}

fn fetch_{{ b.name }}(tile: u32, k_step: u32, item: u32) -> Block {
  let row = min(tile * {{ size }}u + {{ b.name }}_row(item / {{ blocks }}u), {{ b.rows - 1 }}u);
  let any_block = k_step * {{ blocks }}u + item % {{ blocks }}u;
  let block = {{ "min(any_block, %du)" % (all_blocks - 1) if all_blocks % (blocks * splits) else "any_block" }};
  {% if b.layout.quantized %}
  let low = w(row, 2u * block);
  let high = w(row, 2u * block + 1u);
  let terms = vec2f(low.scale, {{ "low.offset" if has_offsets else "high.scale" }});
  return Block(signed_bytes(low.bytes), signed_bytes(high.bytes), select(vec2f(), terms, block == any_block));
  {% else %}
  let terms = select(vec2f(), bitcast<vec2f>({{ b.name }}(row, 3u * block + 2u).xy), block == any_block);
  return Block({{ b.name }}(row, 3u * block), {{ b.name }}(row, 3u * block + 1u), terms);
  {% endif %}
}

fn fetch_all_{{ b.name }}(tile: u32, k_step: u32, thread: u32) -> array<Block, {{ turns }}> {
  return array({% for turn in range(turns) %}fetch_{{ b.name }}(tile, k_step, {{ turn * threads }}u + thread), {% endfor %});
}

fn stage_{{ b.name }}(fetched: array<Block, {{ turns }}>, thread: u32) {
  {% for turn in range(turns) %}
  if ({{ "%du + thread < %du" % (turn * threads, size * blocks) if size * blocks % threads else "true" }}) {
    let item = {{ turn * threads }}u + thread;
    let at = item % {{ blocks }}u * {{ size }}u + item / {{ blocks }}u;
    {{ b.name }}_bytes[at] = fetched[{{ turn }}].low;
    {{ b.name }}_bytes[at + {{ blocks * size }}u] = fetched[{{ turn }}].high;
    {{ b.name }}_terms[at] = fetched[{{ turn }}].terms;
  }
  {% endfor %}
}
{% endmacro %}
{{ staging(x, tile_m) }}
{{ staging(w, tile_n) }}

{% if w.layout.quantized %}
// Where one byte value stands for zero, it is taken off here, and no offset is left.
fn signed_bytes(bytes: vec4u) -> vec4u {
  return {{ "bytes" if has_offsets else "(bytes + vec4u(%du * 0x01010101u)) ^ vec4u(0x80808080u)" % (128 - w.layout.zero) }};
}
{% endif %}

fn dot16(a: vec4u, b: vec4u, start: i32) -> i32 {
  return start + dot4I8Packed(a.x, b.x) + dot4I8Packed(a.y, b.y) + dot4I8Packed(a.z, b.z) + dot4I8Packed(a.w, b.w);
}

fn add_product(sum: f32, x_low: vec4u, x_high: vec4u, x_term: vec2f, w_low: vec4u, w_high: vec4u, w_term: vec2f) -> f32 {
  let low = dot16(x_low, w_low, 0);
{% if two_scales %}
  let both = fma(f32(low), w_term.x, f32(dot16(x_high, w_high, 0)) * w_term.y);
{% else %}
  let both = f32(dot16(x_high, w_high, low)) * w_term.x;
{% endif %}
  return fma(both, x_term.x, {{ "fma(-w_term.y, x_term.y, sum)" if has_offsets else "sum" }});
}

@compute @workgroup_size({{ threads }})
fn main(
  @builtin(workgroup_id) group: vec3u,
  @builtin(local_invocation_index) thread: u32,
) {
  {{ "if (!enter(group.y)) { return; }" if groups is defined }}
  let thread_m = thread / {{ threads_n }}u;
  let thread_n = thread % {{ threads_n }}u;
  {% for row in range(rows) %}
  {% for quad in range(quads) %}
  var sum{{ row }}_{{ quad }} = vec4f();
  {% endfor %}
  {% endfor %}

  var next_x = fetch_all_x(group.y, group.z * STEPS, thread);
  var next_w = fetch_all_w(group.x, group.z * STEPS, thread);
  for (var turn = 0u; turn < STEPS; turn++) {
    stage_x(next_x, thread);
    stage_w(next_w, thread);
    workgroupBarrier();
    let next_step = group.z * STEPS + min(turn + 1u, STEPS - 1u);
    next_x = fetch_all_x(group.y, next_step, thread);
    next_w = fetch_all_w(group.x, next_step, thread);
    for (var block = 0u; block < {{ blocks }}u; block++) {
      {% for column in range(4 * quads) %}
      let w_at{{ column }} = block * {{ tile_n }}u + {{ column % 4 * tile_n // 4 + column // 4 * threads_n }}u + thread_n;
      let w_low{{ column }} = w_bytes[w_at{{ column }}];
      let w_high{{ column }} = w_bytes[w_at{{ column }} + {{ blocks * tile_n }}u];
      let w_term{{ column }} = w_terms[w_at{{ column }}];
      {% endfor %}
      {% for row in range(rows) %}
      {
        let at = block * {{ tile_m }}u + {{ row * threads_m }}u + thread_m;
        let low = x_bytes[at];
        let high = x_bytes[at + {{ blocks * tile_m }}u];
        let term = x_terms[at];
        {% for column in range(4 * quads) %}
        {% set sum = "sum%d_%d[%d]" % (row, column // 4, column % 4) %}
        {{ sum }} = add_product({{ sum }}, low, high, term, w_low{{ column }}, w_high{{ column }}, w_term{{ column }});
        {% endfor %}
      }
      {% endfor %}
    }
    workgroupBarrier();
  }

  {% for row in range(rows) %}
  {% for quad in range(quads) %}
  store_inside(group.y * {{ tile_m }}u + {{ row * threads_m }}u + thread_m, group.x * {{ tile_n // 4 }}u + {{ quad * threads_n }}u + thread_n, group.z, sum{{ row }}_{{ quad }});
  {% endfor %}
  {% endfor %}
}
