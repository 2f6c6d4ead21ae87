// A chunk of a quantized matrix: RUNS runs of 16 weights from each of a thread's rows.
alias Chunk = array<array<Run, W_ROWS>, RUNS>;

fn load(rows: vec4u, chunk: u32) -> Chunk {
  var loaded: Chunk;
  for (var i = 0u; i < RUNS; i++) { // unroll
    var digits = digits_of(RUNS * chunk);
    digits.eights = chunk / (8u / RUNS);
    if (RUNS > 2u) { digits.twos = i / 2u; }
    if (RUNS > 1u) { digits.ones = i % 2u; }
    for (var r = 0u; r < W_ROWS; r++) { loaded[i][r] = w_at(rows[r], digits); } // unroll
  }
  return loaded;
}

// A scale and an offset are applied once to a sum, and not to each weight.
// Each fma is spelled out, lest a compiler round differently for another number of rows.
{% if x.dtype != "BITS" %}
fn plus_products(so_far: vec4f, loaded: Chunk, row: u32, chunk: u32) -> vec4f {
  var sums = so_far;
  for (var i = 0u; i < RUNS; i++) { // unroll
    let quad = 4u * (RUNS * chunk + i);
    let xs = mat4x4f(x(row, quad), x(row, quad + 1u), x(row, quad + 2u), x(row, quad + 3u));
    let x_sum = dot(xs[0] + xs[1] + xs[2] + xs[3], vec4f(1.0));
    for (var r = 0u; r < W_ROWS; r++) { // unroll
      let run = loaded[i][r];
      sums[r] = fma(run.scale, dot_bytes(xs, run.bytes), fma(-run.offset, x_sum, sums[r]));
    }
  }
  return sums;
}
{% else %}
const ZERO = {{ w.layout.zero or 0 }}.0; // the byte that stands for 0, which saves a register for offsets
const HAS_OFFSETS = {{ (w.layout.zero is none) | lower }};
const TOGETHER = min(RUNS, {{ w.layout.scale_weights // 16 }}u); // runs with one scale
// A byte over 127 would read as negative, so its top bit is flipped, which takes off 128.
const FLIP = select(0u, 0x80808080u, ZERO == 128.0);
const WORDS = 3u * max(RUNS / 2u, 1u); // of x for a chunk, or for two of one run: see rounding.wgsl

fn plus_products(so_far: vec4f, loaded: Chunk, row: u32, chunk: u32) -> vec4f {
  var sums = so_far;
  let group = select(chunk, chunk / 2u, RUNS == 1u);
  for (var first = 0u; first < RUNS; first += TOGETHER) { // unroll
    let half = select(first % 2u, chunk % 2u, RUNS == 1u);
    let terms = bitcast<vec4f>(x_of(row, group, WORDS, first / 2u * 3u + 2u));
    let x_sum = select(select(terms.z, terms.w, half == 1u), terms.y, TOGETHER == 2u);
    var dots = vec4i();
    for (var i = 0u; i < TOGETHER; i++) { // unroll
      let xs = x_of(row, group, WORDS, first / 2u * 3u + half + i);
      for (var r = 0u; r < W_ROWS; r++) { // unroll
        let ws = loaded[first + i][r].bytes ^ vec4u(FLIP);
        dots[r] = dots[r] + dot4I8Packed(xs.x, ws.x) + dot4I8Packed(xs.y, ws.y) + dot4I8Packed(xs.z, ws.z) + dot4I8Packed(xs.w, ws.w);
      }
    }
    for (var r = 0u; r < W_ROWS; r++) { // unroll
      let run = loaded[first][r];
      if (HAS_OFFSETS) {
        sums[r] = fma(-run.offset, x_sum, fma(run.scale * terms.x, f32(dots[r]), sums[r]));
      } else {
        sums[r] = fma(run.scale, fma(terms.x, f32(dots[r]), select(-ZERO * x_sum, 0.0, FLIP != 0u)), sums[r]);
      }
    }
  }
  return sums;
}
{% endif %}
