// The vocabulary's quads are dealt out to groups like cards, and `peaks` holds each group's largest
// scores, so that a search can pass over most groups unread.
{% include "sample/slot.wgsl" %}
const LOWEST = -3e38f;
const BROKEN = 3e38f; // stands for a logit that is NaN or infinite
const GROUPS = {{ peaks.quads }}u;
const QUADS = {{ scores.quads }}u;
const GROUP_QUADS = (QUADS + GROUPS - 1u) / GROUPS; // at most 16

var<private> row: u32;

struct Settings {
  temperature: f32,
  top_p: f32,
  min_p: f32,
  penalty: f32,
  presence: f32,
  frequency: f32,
  top_k: u32,
  seed: vec2u,
  is_shifted: bool, // it has a row of `shifts`
  is_guided: bool,
}

fn settings_of(any_row: u32) -> Settings {
  let at = fields_of(any_row);
  return Settings(
    {% for name in "TEMPERATURE", "TOP_P", "MIN_P", "PENALTY", "PRESENCE", "FREQUENCY" %}
    bitcast<f32>(slots[at + {{ name }}]),
    {% endfor %}
    slots[at + TOP_K], vec2u(slots[at + SEED], slots[at + SEED + 1u]), slots[at + IS_SHIFTED] != 0u, slots[at + IS_GUIDED] != 0u,
  );
}
