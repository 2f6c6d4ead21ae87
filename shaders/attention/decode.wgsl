// Attention for one query of each sequence, with subgroups. A team of `lanes` threads holds one
// head's query and takes four keys a turn, with no barrier. A workgroup has `teams` of them for each
// of `heads` heads, which share their reads. Grid z deals out the keys further, for merge.wgsl.
enable subgroups;
{% from "common/team.wgsl" import numbering, reduction %}
{% set quads = head_size // 4 %}
{% set own, threads = quads // lanes, lanes * teams * heads %}
{% from "attention/scoring.wgsl" import capped, sink_weight %}
{% include "attention/span.wgsl" %}

{{ numbering(subgroup, may_be_wider) }}
{{ reduction("team_sum", "sum", threads, lanes, subgroup, may_be_wider=may_be_wider) }}
{{ reduction("team_total", "sum", threads, lanes, subgroup, "f32", may_be_wider=may_be_wider) }}
{{ reduction("team_peak", "max", threads, lanes, subgroup, "f32", may_be_wider=may_be_wider) }}

{% if prepares is defined %}
{% include "attention/head_steps.wgsl" %}
{% endif %}

const HIDDEN = -1e30f;
{% if teams > 1 %}
const_assert {{ teams }} <= {{ lanes }};
var<workgroup> softmaxes: array<vec2f, {{ heads * teams }}>;
var<workgroup> mixes: array<vec4f, {{ heads * teams * quads }}>;
{% endif %}

@compute @workgroup_size({{ threads }})
fn main(@builtin(workgroup_id) group: vec3u, ids: Ids) {
  let thread = thread_of(ids);
  let lane = thread % {{ lanes }}u;
  let team = thread / {{ lanes }}u % {{ teams }}u;
  let head = group.x * {{ heads }}u + thread / {{ lanes * teams }}u;
  let row = group.y;
{% if prepares is defined %}
  // The first part is q. Workgroups that share a key and a value each store the same bits of them.
  let part = thread / {{ quads }}u;
  prepare_head(part, row, select(head / {{ q.width // k.width }}u, head, part == 0u), thread);
  storageBarrier();
{% endif %}
  let column = head / {{ q.width // k.width }}u * {{ quads }}u + lane;
  {% for i in range(own) %}
  let query{{ i }} = q(row, head * {{ quads }}u + {{ i * lanes }}u + lane) * {{ scale }};
  var mixed{{ i }} = vec4f();
  {% endfor %}
  let first = first_key(row) + group.z * {{ 4 * teams }}u;
  let last = last_key(row);
  if (first > last) { return; }

  var peak = HIDDEN;
  var total = 0.0;
  for (var start = first; start <= last; start += {{ splits * 4 * teams }}u) {
    let keys = start + 4u * team + vec4u(0u, 1u, 2u, 3u);
    let slots = places_of(row, min(keys, vec4u(last)));
    var dots = vec4f();
    {% for i in range(own) %}
    let values{{ i }} = mat4x4f({% for j in range(4) %}v(slots[{{ j }}], column + {{ i * lanes }}u), {% endfor %});
    dots += query{{ i }} * mat4x4f({% for j in range(4) %}k(slots[{{ j }}], column + {{ i * lanes }}u), {% endfor %});
    {% endfor %}
    let seen = keys <= vec4u(last);
    let scores = select(vec4f(HIDDEN), {{ capped("team_sum(dots, thread)", cap) }}, seen);
    let old_peak = peak;
    peak = max(peak, max(max(scores.x, scores.y), max(scores.z, scores.w)));
    let weights = select(vec4f(), exp(scores - peak), seen);
    let fade = exp(old_peak - peak);
    total = total * fade + dot(weights, vec4f(1.0));
    {% for i in range(own) %}
    mixed{{ i }} = mixed{{ i }} * fade + values{{ i }} * weights;
    {% endfor %}
  }

  let place = head * {{ splits }}u + group.z;
{% set add_sink = "if (group.z == 0u) { total += %s; }" % sink_weight("head", "peak") %}
{% if teams == 1 %}
  {% if sinks is defined %}
  {{ add_sink }}
  {% endif %}
  {% for i in range(own) %}
  store_y(row, place * {{ quads }}u + {{ i * lanes }}u + lane, mixed{{ i }} / total);
  {% endfor %}
{% else %}
  // Each team counts by its share of the head's softmax. Each lane looks at one team's.
  let first_team = thread / {{ lanes * teams }}u * {{ teams }}u;
  if (lane == 0u) { softmaxes[first_team + team] = vec2f(peak, total); }
  workgroupBarrier();
  let other = softmaxes[first_team + lane % {{ teams }}u];
  let own_peak = peak;
  peak = team_peak(other.x, thread);
  total = team_total(select(0.0, other.y * exp(other.x - peak), lane < {{ teams }}u), thread);
  {% if sinks is defined %}
  {{ add_sink }}
  {% endif %}
  {% for i in range(own) %}
  mixes[(first_team + team) * {{ quads }}u + {{ i * lanes }}u + lane] = mixed{{ i }} * (exp(own_peak - peak) / total);
  {% endfor %}
  workgroupBarrier();
  for (var quad = team * {{ lanes }}u + lane; quad < {{ quads }}u; quad += {{ lanes * teams }}u) {
    var sum = vec4f();
    for (var i = 0u; i < {{ teams }}u; i++) { sum += mixes[(first_team + i) * {{ quads }}u + quad]; }
    store_y(row, place * {{ quads }}u + quad, sum);
  }
{% endif %}
  if (lane == 0u && team == 0u) { store_softmax(row, place, vec4f(peak, total, 0.0, 0.0)); }
}
