// Decides from the gradient's norm whether the step is taken and how far it is clipped, and adjusts
// the loss scale. One workgroup.
{% from "common/team.wgsl" import reduction %}
{% include "optimizer/state.wgsl" %}

{{ reduction("group_sum", "sum", threads, threads) }}

@compute @workgroup_size({{ threads }})
fn main(@builtin(local_invocation_index) thread: u32) {
  var sum = vec4f();
  for (var quad = thread; quad < {{ sums.quads }}u; quad += {{ threads }}u) { sum += sums(0u, quad); }
  let squares = dot(group_sum(sum, thread), vec4f(1.0));
  if (thread != 0u) { return; }

  // Comparing with NaN is unspecified, so look at the exponent's bits.
  let finite = (bitcast<u32>(squares) & 0x7f800000u) != 0x7f800000u;
  let norm = sqrt(select(0.0, squares, finite));
  var next = load_state();
  let factor = {{ "min(1.0, %r / (norm + 1e-6))" % clip if clip else "1.0" }};
  if (finite) { next.beta_powers *= vec2f({{ beta1 }}, {{ beta2 }}); }
{% if growth_steps %}
  next.clean_steps += 1.0;
  if (!finite || next.clean_steps >= {{ growth_steps }}.0) {
    next.loss_scale = clamp(next.loss_scale * select(0.5, 2.0, finite), 1.0, 0x1p30f);
    next.clean_steps = 0.0;
  }
{% endif %}
  store_state(0u, 0u, vec4f(next.loss_scale, next.clean_steps, next.beta_powers));
  store_state(0u, 1u, vec4f(factor, f32(finite), norm, 0.0));
}
