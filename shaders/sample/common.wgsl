// The vocabulary's quads are dealt out to groups like cards, and `peaks` holds each group's largest
// scores, so that a search can pass over most groups unread.
{% from "attention/table.wgsl" import sequence_of %}
const LOWEST = -3e38f;
const BROKEN = 3e38f; // stands for a logit that is NaN or infinite
const GROUPS = {{ peaks.quads }}u;
const QUADS = {{ scores.quads }}u;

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

// All that lasts from one step to the next is kept for each seat, whichever row that has.
fn seat_of(any_row: u32) -> u32 {
  return {{ sequence_of(positions, "any_row") }};
}

fn settings_of(any_row: u32) -> Settings {
  let at = seat_of(any_row) * {{ settings.width }}u;
  return Settings(
    {% for i in range(6) %}bitcast<f32>(settings[at + {{ i }}u]), {% endfor %}

    settings[at + 6u], vec2u(settings[at + 7u], settings[at + 8u]), settings[at + 9u] != 0u, settings[at + 10u] != 0u,
  );
}
