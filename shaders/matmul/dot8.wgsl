// 8-bit dot products: one instruction multiplies four pairs. x comes as blocks of 32 bytes from
// quantize.wgsl, and w's bytes are used as they are. Both are staged in workgroup memory. A thread
// sums one quad in each of a few rows of y, and applies the scales once for each block.
{% include "matmul/common.wgsl" %}

const OWN_ROWS = {{ rows }}u;
const THREADS_M = TILE_M / OWN_ROWS;
const THREADS_N = TILE_N / 4u;
const THREADS = THREADS_M * THREADS_N;
const BLOCKS = DEPTH / 32u; // of a row, in a step
const ALL_BLOCKS = {{ ceil_div(k, 32) }}u;
const RAGGED = ALL_BLOCKS % (BLOCKS * {{ splits }}u) != 0u; // the steps go on past the end of k
const HAS_OFFSETS = {{ (w.layout.quantized and w.layout.zero is none) | lower }};
const TWO_SCALES = {{ (w.layout.scale_weights == 16) | lower }};
const_assert !(HAS_OFFSETS && TWO_SCALES);
{% include "matmul/threads.wgsl" %}

// x's terms are its scale and its sum. w's are its scale and its offset, or a scale for each half.
struct Block {
  low: vec4u,
  high: vec4u,
  terms: vec2f,
}

{% for b, side in (x, tile_m), (w, tile_n) %}
var<workgroup> bytes_{{ b.name }}: array<vec4u, 2u * STAGED_{{ b.name }}>; // low halves, then high
var<workgroup> terms_{{ b.name }}: array<vec2f, STAGED_{{ b.name }}>;
{% filter instance(b.name, operand=b.name) %}
const SIDE = {{ side }}u;
const STAGED = BLOCKS * SIDE;
const TURNS = (STAGED + THREADS - 1u) / THREADS;

// Neighbouring threads multiply neighbouring slots, and a thread's quad of y takes four rows of w.
fn row_of(slot: u32) -> u32 { return {{ "slot % THREADS_N * 4u + slot / THREADS_N" if b is sameas w else "slot" }}; }

{% if b.layout.quantized %}
// Where one byte value stands for zero, it is taken off here, and no offset is left.
fn signed_bytes(bytes: vec4u) -> vec4u {
  if (HAS_OFFSETS) { return bytes; }
  return (bytes + vec4u({{ 128 - (w.layout.zero or 0) }}u * 0x01010101u)) ^ vec4u(0x80808080u);
}

fn load(row: u32, block: u32) -> Block {
  let low = w_at(row, Digits(block / 4u, block / 2u % 2u, block % 2u, 0u));
  let high = w_at(row, Digits(block / 4u, block / 2u % 2u, block % 2u, 1u));
  return Block(signed_bytes(low.bytes), signed_bytes(high.bytes), vec2f(low.scale, select(high.scale, low.offset, HAS_OFFSETS)));
}
{% else %}
fn load(row: u32, block: u32) -> Block {
  return Block(operand(row, 3u * block), operand(row, 3u * block + 1u), bitcast<vec2f>(operand(row, 3u * block + 2u).xy));
}
{% endif %}

fn fetch(tile: u32, k_step: u32, thread: u32) -> array<Block, TURNS> {
  var fetched: array<Block, TURNS>;
  for (var turn = 0u; turn < TURNS; turn++) { // unroll
    let item = turn * THREADS + thread;
    let block = k_step * BLOCKS + item % BLOCKS;
    let is_past = RAGGED && block >= ALL_BLOCKS;
    fetched[turn] = load(min(tile * SIDE + row_of(item / BLOCKS), {{ b.rows - 1 }}u), select(block, 0u, is_past));
    fetched[turn].terms = select(fetched[turn].terms, vec2f(), is_past);
  }
  return fetched;
}

fn stage(fetched: array<Block, TURNS>, thread: u32) {
  for (var turn = 0u; turn < TURNS; turn++) { // unroll
    let item = turn * THREADS + thread;
    if (STAGED % THREADS == 0u || item < STAGED) {
      let at = item % BLOCKS * SIDE + item / BLOCKS;
      bytes_{{ b.name }}[at] = fetched[turn].low;
      bytes_{{ b.name }}[at + STAGED] = fetched[turn].high;
      terms_{{ b.name }}[at] = fetched[turn].terms;
    }
  }
}

fn staged(block: u32, slot: u32) -> Block {
  let at = block * SIDE + slot;
  return Block(bytes_{{ b.name }}[at], bytes_{{ b.name }}[at + STAGED], terms_{{ b.name }}[at]);
}
{% endfilter %}
{% endfor %}

fn dot16(a: vec4u, b: vec4u, start: i32) -> i32 {
  return start + dot4I8Packed(a.x, b.x) + dot4I8Packed(a.y, b.y) + dot4I8Packed(a.z, b.z) + dot4I8Packed(a.w, b.w);
}

fn plus_product(sum: f32, xs: Block, ws: Block) -> f32 {
  let low = dot16(xs.low, ws.low, 0);
  if (TWO_SCALES) {
    return fma(fma(f32(low), ws.terms.x, f32(dot16(xs.high, ws.high, 0)) * ws.terms.y), xs.terms.x, sum);
  }
  let scaled = f32(dot16(xs.high, ws.high, low)) * ws.terms.x;
  return fma(scaled, xs.terms.x, select(sum, fma(-ws.terms.y, xs.terms.y, sum), HAS_OFFSETS));
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) any_thread: u32) {
  {{ "if (!enter(group.y)) { return; }" if groups is defined }}
  let thread = any_thread % THREADS; // its range spares the checks of bounds
  let own = place_of_thread(thread);
  var sums: array<vec4f, OWN_ROWS>;

  var next_x = fetch_x(group.y, group.z * STEPS, thread);
  var next_w = fetch_w(group.x, group.z * STEPS, thread);
  for (var turn = 0u; turn < STEPS; turn++) {
    stage_x(next_x, thread);
    stage_w(next_w, thread);
    workgroupBarrier();
    let next_step = group.z * STEPS + min(turn + 1u, STEPS - 1u);
    next_x = fetch_x(group.y, next_step, thread); // these loads travel while the sums are made
    next_w = fetch_w(group.x, next_step, thread);
    for (var block = 0u; block < BLOCKS; block++) { // unroll
      var ws: array<Block, 4>;
      for (var n = 0u; n < 4u; n++) { ws[n] = staged_w(block, n * THREADS_N + own.y); } // unroll
      for (var m = 0u; m < OWN_ROWS; m++) { // unroll
        let xs = staged_x(block, m * THREADS_M + own.x);
        for (var n = 0u; n < 4u; n++) { sums[m][n] = plus_product(sums[m][n], xs, ws[n]); } // unroll
      }
    }
    workgroupBarrier();
  }

  for (var m = 0u; m < OWN_ROWS; m++) { // unroll
    store_inside(group.y * TILE_M + m * THREADS_M + own.x, group.x * THREADS_N + own.y, group.z, sums[m]);
  }
}
