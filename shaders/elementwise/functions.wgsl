// The functions that formulas may call. Exponents are bounded, since overflow is undefined in WGSL.
fn sigmoid(x: vec4f) -> vec4f {
  return 1.0 / (1.0 + exp(min(-x, vec4f(80.0))));
}

fn silu(x: vec4f) -> vec4f {
  return x * sigmoid(x);
}

fn silu_slope(x: vec4f) -> vec4f {
  let s = sigmoid(x);
  return s + x * s * (1.0 - s);
}

// The tanh form, as 0.5 (1 + tanh u) = sigmoid(2u).
fn gelu(x: vec4f) -> vec4f {
  return x * sigmoid(1.5957691216 * (x + 0.044715 * x * x * x));
}

fn gelu_slope(x: vec4f) -> vec4f {
  let s = sigmoid(1.5957691216 * (x + 0.044715 * x * x * x));
  return s + x * s * (1.0 - s) * 1.5957691216 * (1.0 + 3.0 * 0.044715 * x * x);
}

// x · Φ(x), with erfc to 1.5e-7 by formula 7.1.26 of Abramowitz and Stegun.
fn exact_gelu(x: vec4f) -> vec4f {
  let t = 1.0 / (1.0 + 0.3275911 * 0.70710678 * abs(x));
  let series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
  let tail = 0.5 * series * exp(max(-0.5 * x * x, vec4f(-80.0)));
  return x * select(tail, 1.0 - tail, x > vec4f());
}

// The built-in tanh gives NaN for large arguments on some GPUs.
fn bounded_tanh(x: vec4f) -> vec4f {
  return 2.0 * sigmoid(2.0 * x) - 1.0;
}
