// Samples the token that plain.wgsl would, with one workgroup a row. Its threads deal the groups out
// among them, and find each floor a byte at a time, from a histogram.
{% from "common/team.wgsl" import reduction %}
{% include "sample/common.wgsl" %}
{% include "sample/chances.wgsl" %}

{{ reduction("all_max", "max", 256, 256) }}
{{ reduction("all_sum", "sum", 256, 256) }}

// A thread takes its groups sixteen at a time. It loads all of them before it looks into any, so
// that the loads overlap, and neighbouring threads look into theirs side by side.
const STRIDE = 16u * 256u;

// A bit for each of them that reaches `floor`.
fn groups_reaching(floor: f32, first: u32) -> u32 {
  var bits = 0u;
  for (var i = 0u; i < 16u; i++) {
    let group = first + 256u * i;
    bits |= u32((group < GROUPS) & any(peaks(row, min(group, GROUPS - 1u)) >= vec4f(floor))) << i;
  }
  return bits;
}

// The same for the quads of one group.
fn quads_reaching(floor: f32, group: u32) -> u32 {
  var bits = 0u;
  for (var i = 0u; i < GROUP_QUADS; i++) {
    let quad = group + GROUPS * i;
    bits |= u32((quad < QUADS) & any(scores(row, min(quad, QUADS - 1u)) >= vec4f(floor))) << i;
  }
  return bits;
}

{# Runs the caller for each `token` of this thread whose `score` is `floor` or more.
   As an iterator in WGSL, this takes half as long again. #}
{% macro scan(floor) %}
  for (var first = thread; first < GROUPS; first += STRIDE) {
    for (var groups = groups_reaching({{ floor }}, first); groups != 0u; groups &= groups - 1u) {
      let group = first + 256u * firstTrailingBit(groups);
      for (var quads = quads_reaching({{ floor }}, group); quads != 0u; quads &= quads - 1u) {
        let quad = group + GROUPS * firstTrailingBit(quads);
        let four = scores(row, quad);
        for (var i = 0u; i < 4u; i++) {
          let token = 4u * quad + i;
          let score = four[i];
          if (score >= {{ floor }} && score > LOWEST) {
{{ caller() }}
          }
        }
      }
    }
  }
{% endmacro %}

// A thread seldom has more than a few tokens above the first floor, and then notes them down.
const MOST_NOTED = 4u;
var<private> noted = MOST_NOTED + 1u;
var<private> noted_tokens: vec4u;
var<private> noted_scores: vec4f;

{% macro candidates(floor) %}
{% set body = caller() %}
  if (noted > MOST_NOTED) {
{% call scan(floor) %}{{ body }}{% endcall %}
  } else {
    for (var i = 0u; i < noted; i++) {
      let token = noted_tokens[i];
      let score = noted_scores[i];
      if (score >= {{ floor }}) {
{{ body }}
      }
    }
  }
{% endmacro %}

var<workgroup> bests: array<f32, 256>;
var<workgroup> bins: array<atomic<u32>, 256>;
var<workgroup> sixteen_bins: array<atomic<u32>, 16>;
var<workgroup> found: vec2u;

// The highest floor that keeps `wanted` of weight, found a byte of its key at a time.
// A token weighs its odds times `unit`, or 1 if `unit` is zero.
fn raise_floor(old_floor: f32, wanted: u32, top: f32, unit: f32, thread: u32) -> f32 {
  var prefix = 0u;
  var missing = wanted;
  for (var digit = 0u; digit < 4u; digit++) {
    let shift = 24u - 8u * digit;
    atomicStore(&bins[thread], 0u);
    if (thread < 16u) { atomicStore(&sixteen_bins[thread], 0u); }
    workgroupBarrier();
    if (thread == 0u) { found = vec2u(0u, missing); }
    let lowest = from_key(max(prefix, to_key(old_floor)));
    {% call candidates("lowest") %}
          let key = to_key(score) >> shift;
          if ((key >> 8u) == ((prefix >> shift) >> 8u)) {
            let weight = select(u32(odds(score, top) * unit + 0.5), 1u, unit == 0.0);
            atomicAdd(&bins[key & 255u], weight);
            atomicAdd(&sixteen_bins[(key >> 4u) & 15u], weight);
          }
    {% endcall %}
    workgroupBarrier();
    var above = 0u;
    for (var i = 1u; i < 16u; i++) {
      above += select(0u, atomicLoad(&sixteen_bins[i]), i > thread / 16u);
      above += select(0u, atomicLoad(&bins[thread / 16u * 16u + i]), i > thread % 16u);
    }
    if (above < missing && above + atomicLoad(&bins[thread]) >= missing) {
      found = vec2u(thread, missing - above);
    }
    let choice = workgroupUniformLoad(&found);
    prefix |= choice.x << shift;
    missing = choice.y;
  }
  return from_key(max(prefix, to_key(old_floor)));
}

@compute @workgroup_size(256)
fn main(
  @builtin(workgroup_id) id: vec3u,
  @builtin(local_invocation_index) thread: u32,
) {
  let own = settings_of(id.y); // unlike `row`, known to be the same for all threads
  begin(id.y, own);
  var four_bests = vec4f(LOWEST);
  for (var first = thread; first < GROUPS; first += STRIDE) {
    for (var i = 0u; i < 16u; i++) {
      four_bests = max(four_bests, peaks(row, select(first, first + 256u * i, first + 256u * i < GROUPS)));
    }
  }
  let best = max(max(four_bests.x, four_bests.y), max(four_bests.z, four_bests.w));
  bests[thread] = best;
  let top = all_max(vec4f(best), thread).x;

  let greedy = own.temperature == 0.0;
  var cut = select(LOWEST, top, greedy);
  if (!greedy && own.top_k > 0u) {
    // The k-th best of the threads' bests is a floor already, and leaves little to search.
    var rank = 0u;
    for (var other = 0u; other < 256u; other++) { rank += u32(bests[other] >= best); }
    cut = all_max(vec4f(select(LOWEST, best, rank >= own.top_k)), thread).x;
    noted = 0u;
    {% call scan("cut") %}
          noted_tokens[noted % MOST_NOTED] = token;
          noted_scores[noted % MOST_NOTED] = score;
          noted++;
    {% endcall %}
    cut = raise_floor(cut, own.top_k, top, 0.0, thread);
  }
  if (!greedy && own.top_p < 1.0) {
    var mass = 0.0;
    {% call candidates("cut") %}
          mass += odds(score, top);
    {% endcall %}
    let unit = ALL_MASS / all_sum(vec4f(mass), thread).x;
    cut = raise_floor(cut, max(1u, u32(own.top_p * ALL_MASS)), top, unit, thread);
  }
  if (!greedy && own.min_p > 0.0) {
    cut = max(cut, min(top, top + own.temperature * log(own.min_p)));
  }

  var luck = LOWEST;
  var choice = 0u;
  {% call candidates("cut") %}
          var noisy = -f32(token); // the first of equals
          if (!greedy) { noisy = (score - top) / own.temperature + gumbel(token); }
          if (noisy > luck) {
            luck = noisy;
            choice = token;
          }
  {% endcall %}
  let won = luck == all_max(vec4f(luck), thread).x;
  let winner = u32(all_max(vec4f(select(0.0, f32(choice), won)), thread).x);
  if (thread == 0u) { announce(winner, top); }
}
