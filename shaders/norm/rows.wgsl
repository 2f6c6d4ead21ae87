// An op over each SIZE numbers of a row: a head, or all of it. LANES threads take one head.
//   centered     y = x − mean(x)
//   softmax      y = exp(x) / Σ exp(x)
//   log_softmax  y = x − log Σ exp(x)
//   spread       y = x · (dy − Σ x · dy), which for x from a softmax is the gradient of its input
//   log_spread   y = dy − exp(x) · Σ dy, the same for x from a log_softmax
const SIZE = {{ size }}u;
const QUADS = (SIZE + 3u) / 4u;
const LANES = {{ lanes }}u;
{% from "common/team.wgsl" import reduction %}
{% set x, dy = "x(row, first + quad)", "dy(row, first + quad)" %}
{% set power = "exp(min(%s - peak, vec4f()))" % x %}
{% set term, result = {
  "centered": (x, x ~ " - total / f32(SIZE)"),
  "softmax": (power, power ~ " / total"),
  "log_softmax": (power, x ~ " - peak - log(total)"),
  "spread": (x ~ " * " ~ dy, "%s * (%s - total)" % (x, dy)),
  "log_spread": (dy, "%s - exp(%s) * total" % (dy, x)),
}[op] %}
{{ reduction("team_sum", "sum", lanes, lanes, 0, "f32") }}
{{ reduction("team_max", "max", lanes, lanes, 0, "f32") if term == power }}

fn inside(quad: u32) -> vec4<bool> {
  return 4u * quad + vec4u(0u, 1u, 2u, 3u) < vec4u(SIZE);
}

@compute @workgroup_size(LANES)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) lane: u32) {
  let row = group.y;
  let first = group.x * QUADS;
  {% if term == power %}
  var peaks = vec4f(-3e38);
  for (var quad = lane; quad < QUADS; quad += LANES) {
    peaks = max(peaks, select(peaks, {{ x }}, inside(quad)));
  }
  let peak = team_max(max(max(peaks.x, peaks.y), max(peaks.z, peaks.w)), lane);
  {% endif %}
  var sums = vec4f();
  for (var quad = lane; quad < QUADS; quad += LANES) {
    sums += select(vec4f(), {{ term }}, inside(quad));
  }
  let total = team_sum(dot(sums, vec4f(1.0)), lane);
  for (var quad = lane; quad < QUADS; quad += LANES) {
    store_y(row, first + quad, {{ result }});
  }
}
