// Samples the next token, one thread a row. Top-k, top-p and min-p each only raise a floor on the
// score, so nothing is sorted. Above the floor, the largest score plus Gumbel noise is an exact sample.
{% include "sample/common.wgsl" %}
{% include "sample/chances.wgsl" %}

{# Runs the caller for each `quad` of the groups that reach `floor`, with its `four` scores. #}
{% macro scan(floor) %}
  for (var group = 0u; group < GROUPS; group++) {
    if (all(peaks(row, group) < vec4f({{ floor }}))) { continue; }
    for (var quad = group; quad < QUADS; quad += GROUPS) {
      let four = scores(row, quad);
      let kept = (four >= vec4f({{ floor }})) & (four > vec4f(LOWEST));
{{ caller() }}
    }
  }
{% endmacro %}

fn four_odds(four: vec4f, kept: vec4<bool>, top: f32) -> vec4f {
  let safe = select(vec4f(top), four, kept); // the lowest score would overflow
  return vec4f(odds(safe.x, top), odds(safe.y, top), odds(safe.z, top), odds(safe.w, top));
}

// The highest floor that keeps `wanted` of weight, found a bit of its key at a time.
// A token weighs its odds times `unit`, or 1 if `unit` is zero.
fn raise_floor(old_floor: f32, wanted: u32, top: f32, unit: f32) -> f32 {
  var key = 0u;
  for (var bit = 0x80000000u; bit > 0u; bit >>= 1u) {
    if ((key | bit) > to_key(top)) { continue; }
    let trial = from_key(max(key | bit, to_key(old_floor)));
    var weight = 0u;
    {% call scan("trial") %}
      let weights = select(vec4u(four_odds(four, kept, top) * unit + 0.5), vec4u(1u), unit == 0.0);
      weight += dot(weights, vec4u(kept));
    {% endcall %}
    if (weight >= wanted) { key |= bit; }
  }
  return from_key(max(key, to_key(old_floor)));
}

@compute @workgroup_size(1)
fn main(@builtin(workgroup_id) id: vec3u) {
  let own = settings_of(id.y);
  begin(id.y, own);
  var bests = vec4f(LOWEST);
  for (var group = 0u; group < GROUPS; group++) { bests = max(bests, peaks(row, group)); }
  let top = max(max(bests.x, bests.y), max(bests.z, bests.w));

  let greedy = own.temperature == 0.0;
  var cut = select(LOWEST, top, greedy);
  if (!greedy && own.top_k > 0u) { cut = raise_floor(cut, own.top_k, top, 0.0); }
  if (!greedy && own.top_p < 1.0) {
    var mass = 0.0;
    {% call scan("cut") %}
      mass += dot(four_odds(four, kept, top), vec4f(kept));
    {% endcall %}
    cut = raise_floor(cut, max(1u, u32(own.top_p * ALL_MASS)), top, ALL_MASS / mass);
  }
  if (!greedy && own.min_p > 0.0) {
    cut = max(cut, min(top, top + own.temperature * log(own.min_p)));
  }

  var luck = LOWEST;
  var winner = 0u;
  {% call scan("cut") %}
      for (var i = 0u; i < 4u && any(kept); i++) {
        let token = 4u * quad + i;
        var noisy = -f32(token); // the first of equals
        if (!greedy) { noisy = (four[i] - top) / own.temperature + gumbel(token); }
        if (kept[i] && noisy > luck) {
          luck = noisy;
          winner = token;
        }
      }
  {% endcall %}
  announce(winner, top);
}
