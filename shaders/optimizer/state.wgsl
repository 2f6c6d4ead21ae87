// The optimizer's few numbers, which stay on the GPU. They are two quads of `state`.
struct State {
  loss_scale: f32,
  clean_steps: f32, // since the loss scale last changed
  beta_powers: vec2f, // β₁ᵗ and β₂ᵗ, where t counts the steps that were applied
  factor: f32, // clips the gradients
  applied: bool,
}

fn load_state() -> State {
  let lasting = state(0u, 0u);
  let verdict = state(0u, 1u);
  return State(lasting.x, lasting.y, lasting.zw, verdict.x, verdict.y != 0.0);
}
