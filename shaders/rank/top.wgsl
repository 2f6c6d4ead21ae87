// Fills a row's column of `report`, whose first line has a token: that token's log-probability, and
// then the `count` likeliest tokens, each with its own. One workgroup a row. In each round, the
// group that has won puts its next best in that one's place.
{% from "common/team.wgsl" import reduction %}
{% include "rank/common.wgsl" %}
{{ reduction("all_max", "max", threads, threads, 0, "f32") }}
{{ reduction("all_sum", "sum", threads, threads, 0, "f32") }}

fn best_of_thread(row: u32, thread: u32) -> vec2f {
  var best = LAST;
  {% for first in range(0, groups.quads, threads) %}
  if (thread < {{ groups.quads - first }}u) { best = better(best, groups(row, {{ first }}u + thread).xy); }
  {% endfor %}
  return best;
}

@compute @workgroup_size({{ threads }})
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
  let row = id.y;
  var own = best_of_thread(row, thread);
  let peak = all_max(own.x, thread);
  var sum = 0.0;
  for (var group = thread; group < {{ groups.quads }}u; group += {{ threads }}u) {
    sum += groups(row, group).z * exp(groups(row, group).x - peak);
  }
  let log_sum = log(all_sum(sum, thread));
  if (thread == 0u) {
    let token = min(report[row], {{ logits.width - 1 }}u);
    report[{{ report.width }}u + row] = bitcast<u32>(logits(row, token / 4u)[token % 4u] - peak - log_sum);
  }
  for (var round = 1u; round <= count[0]; round++) {
    let logit = all_max(own.x, thread);
    if (all_max(select(-LAST.y, -own.y, own.x == logit), thread) == -own.y) {
      report[{{ 2 * report.width }}u * round + row] = u32(own.y);
      report[{{ 2 * report.width }}u * round + {{ report.width }}u + row] = bitcast<u32>(logit - peak - log_sum);
      let group = u32(own.y) / 4u % {{ groups.quads }}u;
      if (round < count[0]) {
        store_groups(row, group, vec4f(best_below(row, group, own), 0.0, 0.0));
        own = best_of_thread(row, thread);
      }
    }
  }
}
