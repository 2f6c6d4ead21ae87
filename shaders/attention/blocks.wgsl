// Arithmetic on a block of four queries. Column i of `sums` is a quad of query i's result.

// dots + q·key, where column d of `four_q` has the four queries' d-th numbers.
fn add_products(dots: vec4f, four_q: mat4x4f, key: vec4f) -> vec4f {
  return fma(four_q[3], key.wwww, fma(four_q[2], key.zzzz, fma(four_q[1], key.yyyy, fma(four_q[0], key.xxxx, dots))));
}

fn add_weighted(sums: mat4x4f, weights: vec4f, value: vec4f) -> mat4x4f {
  return mat4x4f(
    fma(weights.xxxx, value, sums[0]), fma(weights.yyyy, value, sums[1]),
    fma(weights.zzzz, value, sums[2]), fma(weights.wwww, value, sums[3]),
  );
}

fn scale_columns(sums: mat4x4f, factors: vec4f) -> mat4x4f {
  return mat4x4f(sums[0] * factors.x, sums[1] * factors.y, sums[2] * factors.z, sums[3] * factors.w);
}
