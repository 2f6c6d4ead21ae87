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

// The blocks of x, and then those of w.
const STAGED = BLOCKS * (TILE_M + TILE_N);
var<workgroup> lows: array<vec4u, STAGED>;
var<workgroup> highs: array<vec4u, STAGED>;
var<workgroup> terms: array<vec2f, STAGED>;

fn staged(at: u32) -> Block { return Block(lows[at], highs[at], terms[at]); }

{% for b, side, start in (x, tile_m, 0), (w, tile_n, depth // 32 * tile_m) %}
{% filter instance(b.name, operand=b.name) %}
const SIDE = {{ side }}u;
const START = {{ start }}u;
const TURNS = (SIDE * BLOCKS + THREADS - 1u) / THREADS;

// Neighbouring threads multiply neighbouring slots, and a thread's quad of y takes four rows of w.
fn row_of(slot: u32) -> u32 { return {{ "slot % THREADS_N * 4u + slot / THREADS_N" if start else "slot" }}; }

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
    if (SIDE * BLOCKS % THREADS == 0u || item < SIDE * BLOCKS) {
      let at = START + item % BLOCKS * SIDE + item / BLOCKS;
      lows[at] = fetched[turn].low;
      highs[at] = fetched[turn].high;
      terms[at] = fetched[turn].terms;
    }
  }
}
{% endfilter %}
{% endfor %}

// Four chains of dot products side by side, so that none waits for itself.
fn plus_dots(so_far: vec4i, xs: vec4u, ws: array<vec4u, 4>) -> vec4i {
  var dots = so_far;
  for (var word = 0u; word < 4u; word++) { // unroll
    for (var n = 0u; n < 4u; n++) { dots[n] = dot4I8Packed(xs[word], ws[n][word]) + dots[n]; } // unroll
  }
  return dots;
}

fn plus_products(sums: vec4f, xs: Block, ws: array<Block, 4>) -> vec4f {
  let firsts = vec4f(ws[0].terms.x, ws[1].terms.x, ws[2].terms.x, ws[3].terms.x);
  let seconds = vec4f(ws[0].terms.y, ws[1].terms.y, ws[2].terms.y, ws[3].terms.y);
  let low = plus_dots(vec4i(), xs.low, array(ws[0].low, ws[1].low, ws[2].low, ws[3].low));
  let high = plus_dots(select(low, vec4i(), TWO_SCALES), xs.high, array(ws[0].high, ws[1].high, ws[2].high, ws[3].high));
  let scaled = select(vec4f(high) * firsts, fma(vec4f(low), firsts, vec4f(high) * seconds), TWO_SCALES);
  return fma(scaled, xs.terms.xxxx, select(sums, fma(-seconds, xs.terms.yyyy, sums), HAS_OFFSETS));
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) any_thread: u32) {
  {{ "if (!enter(group.y)) { return; }" if groups is defined }}
  let thread = any_thread % THREADS; // its range spares the checks of bounds
  let own = place_of_thread(thread);
  var sums: array<vec4f, OWN_ROWS>;

{% if early %}
  var next_x = fetch_x(group.y, group.z * STEPS, thread);
  var next_w = fetch_w(group.x, group.z * STEPS, thread);
{% endif %}
  for (var turn = 0u; turn < STEPS; turn++) {
{% if not early %}
    let next_x = fetch_x(group.y, group.z * STEPS + turn, thread);
    let next_w = fetch_w(group.x, group.z * STEPS + turn, thread);
{% endif %}
    stage_x(next_x, thread);
    stage_w(next_w, thread);
    workgroupBarrier();
{% if early %}
    let next_step = group.z * STEPS + min(turn + 1u, STEPS - 1u);
    next_x = fetch_x(group.y, next_step, thread); // these loads travel while the sums are made
    next_w = fetch_w(group.x, next_step, thread);
{% endif %}
    for (var block = 0u; block < BLOCKS; block++) { // unroll
      var ws: array<Block, 4>;
      for (var n = 0u; n < 4u; n++) { ws[n] = staged(START_w + block * TILE_N + n * THREADS_N + own.y); } // unroll
      for (var m = 0u; m < OWN_ROWS; m++) { // unroll
        sums[m] = plus_products(sums[m], staged(block * TILE_M + m * THREADS_M + own.x), ws);
      }
    }
    workgroupBarrier();
  }

  for (var m = 0u; m < OWN_ROWS; m++) { // unroll
    store_inside(group.y * TILE_M + m * THREADS_M + own.x, group.x * THREADS_N + own.y, group.z, sums[m]);
  }
}
