// y[rows, heads, size] = softmax(scale · q·kᵀ) · v for one query of each sequence, with subgroups.
// A team of threads holds one head's query and takes four keys a turn, with no barrier.
enable subgroups;

const LANES = {{ lanes }}u; // threads of a team
const TEAMS = {{ teams }}u; // on one head, in a workgroup
const HEADS = {{ heads }}u; // in a workgroup. They share their reads of k and v
const SPLITS = {{ splits }}u; // grid z deals out the keys further, and merge.wgsl joins the results
const QUADS = {{ head_size // 4 }}u; // of a head
const OWN = QUADS / LANES; // of those, in each thread
const GROUP = {{ q.width // k.width }}u; // heads with the same keys
const HIDDEN = -1e30f;
const_assert TEAMS <= LANES;

{% from "common/team.wgsl" import numbering, reduction %}
{% from "attention/scoring.wgsl" import capped, sink_weight %}
{% set quads, threads = head_size // 4, lanes * teams * heads %}
{% include "attention/span.wgsl" %}
{{ numbering(subgroup, may_be_wider) }}
{{ reduction("team_sum", "sum", threads, lanes, subgroup, may_be_wider=may_be_wider) }}
{{ reduction("team_total", "sum", threads, lanes, subgroup, "f32", may_be_wider=may_be_wider) }}
{{ reduction("team_peak", "max", threads, lanes, subgroup, "f32", may_be_wider=may_be_wider) }}
{% if prepares is defined %}
{% include "attention/head_steps.wgsl" %}
{% endif %}

var<workgroup> softmaxes: array<vec2f, HEADS * TEAMS>;
var<workgroup> mixes: array<vec4f, select(1u, HEADS * TEAMS * QUADS, TEAMS > 1u)>;

fn sink(head: u32, peak: f32) -> f32 { return {{ sink_weight("head", "peak") if sinks is defined else "0.0" }}; }

@compute @workgroup_size(LANES * TEAMS * HEADS)
fn main(@builtin(workgroup_id) group: vec3u, ids: Ids) {
  let thread = thread_of(ids);
  let lane = thread % LANES;
  let team = thread / LANES % TEAMS;
  let head = group.x * HEADS + thread / (LANES * TEAMS);
  let row = group.y;
  let first = first_key(row) + group.z * 4u * TEAMS;
  let last = last_key(row);
{% if prepares is defined %}
  if (SPLITS > 1u && first > last) { return; }
  // The first part is q, with HEADS heads. Workgroups that share a head each store the same bits of it.
  let job = thread / QUADS;
  prepare_head(max(job + 1u, HEADS) - HEADS, row, select(head / GROUP, group.x * HEADS + job, job < HEADS), thread);
  storageBarrier();
{% endif %}
  var query: array<vec4f, OWN>;
  for (var i = 0u; i < OWN; i++) { query[i] = q(row, head * QUADS + i * LANES + lane) * {{ scale }}; } // unroll
  if (first > last) { return; }

  // A running softmax: when the largest score so far grows, what was summed before fades.
  var peak = HIDDEN;
  var total = 0.0;
  var mixed: array<vec4f, OWN>;
  for (var start = first; start <= last; start += SPLITS * 4u * TEAMS) {
    let keys = start + 4u * team + vec4u(0u, 1u, 2u, 3u);
    let at = places_of(row, min(keys, vec4u(last)));
    var dots = vec4f();
    var values: array<mat4x4f, OWN>;
    for (var i = 0u; i < OWN; i++) { // unroll
      let quad = head / GROUP * QUADS + i * LANES + lane;
      values[i] = mat4x4f(v(at.x, quad), v(at.y, quad), v(at.z, quad), v(at.w, quad));
      dots += query[i] * mat4x4f(k(at.x, quad), k(at.y, quad), k(at.z, quad), k(at.w, quad));
    }
    let seen = keys <= vec4u(last);
    let scores = select(vec4f(HIDDEN), {{ capped("team_sum(dots, thread)", cap) }}, seen);
    let old_peak = peak;
    peak = max(peak, max(max(scores.x, scores.y), max(scores.z, scores.w)));
    let weights = select(vec4f(), exp(scores - peak), seen);
    let fade = exp(old_peak - peak);
    total = total * fade + dot(weights, vec4f(1.0));
    for (var i = 0u; i < OWN; i++) { mixed[i] = mixed[i] * fade + values[i] * weights; } // unroll
  }

  let place = head * SPLITS + group.z;
  if (TEAMS == 1u) {
    if (group.z == 0u) { total += sink(head, peak); }
    for (var i = 0u; i < OWN; i++) { store_y(row, place * QUADS + i * LANES + lane, mixed[i] / total); } // unroll
  } else {
    // Each team counts by its share of the head's softmax. Each lane looks at one team's.
    let first_team = thread / (LANES * TEAMS) * TEAMS;
    if (lane == 0u) { softmaxes[first_team + team] = vec2f(peak, total); }
    workgroupBarrier();
    let other = softmaxes[first_team + lane % TEAMS];
    let own_peak = peak;
    peak = team_peak(other.x, thread);
    total = team_total(select(0.0, other.y * exp(other.x - peak), lane < TEAMS), thread);
    if (group.z == 0u) { total += sink(head, peak); }
    let weight = exp(own_peak - peak) / total;
    for (var i = 0u; i < OWN; i++) { mixes[(first_team + team) * QUADS + i * LANES + lane] = mixed[i] * weight; } // unroll
    workgroupBarrier();
    for (var quad = team * LANES + lane; quad < QUADS; quad += LANES * TEAMS) {
      var sum = vec4f();
      for (var i = 0u; i < TEAMS; i++) { sum += mixes[(first_team + i) * QUADS + quad]; }
      store_y(row, place * QUADS + quad, sum);
    }
  }
  if (lane == 0u && team == 0u) { store_softmax(row, place, vec4f(peak, total, 0.0, 0.0)); }
}
