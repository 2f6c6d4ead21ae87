// What every quantized type decodes to: 16 neighbouring weights, each scale · byte − offset.
struct Run {
  bytes: vec4u,
  scale: f32,
  offset: f32,
}

// A run's number in its row. Neighbouring runs share loads and scales, which a compiler sees only
// when they are computed from the same digits, and not from run / 2.
struct Digits {
  eights: u32,
  fours: u32,
  twos: u32,
  ones: u32,
}

fn digits_of(run: u32) -> Digits { return Digits(run / 8u, run / 4u % 2u, run / 2u % 2u, run % 2u); }

fn byte_values(word: u32) -> vec4f {
  return vec4f((vec4u(word) >> vec4u(0u, 8u, 16u, 24u)) & vec4u(0xffu));
}

fn dot_bytes(xs: mat4x4f, bytes: vec4u) -> f32 {
  var sum = 0.0;
  for (var i = 0u; i < 4u; i++) { // unroll
    let values = byte_values(bytes[i]);
    sum = fma(xs[i].w, values.w, fma(xs[i].z, values.z, fma(xs[i].y, values.y, fma(xs[i].x, values.x, sum))));
  }
  return sum;
}

fn run_quad(run: Run, quad: u32) -> vec4f {
  return run.scale * byte_values(run.bytes[quad]) - run.offset;
}

// `count` bits of every byte, from bit `first` up.
fn bit_field(bytes: vec4u, first: u32, count: u32) -> vec4u {
  return (bytes >> vec4u(first)) & vec4u(0x01010101u * ((1u << count) - 1u));
}

// The f16 in the low bits. Scales are often subnormal, which unpack2x16float may flush to zero.
fn half_value(bits: u32) -> f32 {
  const KEEPS_SUBNORMALS = {{ keeps_subnormals | lower }};
  if (KEEPS_SUBNORMALS) { return unpack2x16float(bits).x; }
  let tiny = f32(bits & 0x3ffu) * select(0x1p-24f, -0x1p-24f, (bits & 0x8000u) != 0u);
  return select(unpack2x16float(bits).x, tiny, (bits & 0x7c00u) == 0u);
}

// Q4_K and Q5_K open with two f16 factors, then a 6-bit scale and minimum for each of 8 groups.
// The last four groups keep their top two bits above those of the first four.
fn k_quant_run(bytes: vec4u, head: vec4u, digits: Digits) -> Run {
  let early = head.yz & vec2u(0x3f3f3f3fu);
  let late = (vec2u(head.w, head.w >> 4u) & vec2u(0x0f0f0f0fu)) | ((head.yz >> vec2u(2u)) & vec2u(0x30303030u));
  let four = select(early, late, digits.eights % 2u == 1u);
  let six_bits = vec2f((four >> vec2u(16u * digits.fours + 8u * digits.twos)) & vec2u(0xffu));
  return Run(bytes, half_value(head.x) * six_bits.x, half_value(head.x >> 16u) * six_bits.y);
}
