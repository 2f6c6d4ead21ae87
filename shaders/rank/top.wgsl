// Fills a row's column of `report`, whose first line has a token: that token's log-probability, and
// then the `count` likeliest tokens, each with its own. One workgroup a row. In each round, the
// group that has won puts its next best in that one's place.
const THREADS = {{ threads }}u;
const LINE = {{ report.width }}u; // words in a line of the report
{% from "common/team.wgsl" import reduction %}
{% include "rank/common.wgsl" %}
{{ reduction("all_max", "max", threads, threads, 0, "f32") }}
{{ reduction("all_sum", "sum", threads, threads, 0, "f32") }}

fn best_of_thread(row: u32, thread: u32) -> vec2f {
  var best = LAST;
  for (var first = 0u; first < GROUPS; first += THREADS) { // unroll
    if (first + thread < GROUPS) { best = better(best, groups(row, first + thread).xy); }
  }
  return best;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
  let row = id.y;
  var own = best_of_thread(row, thread);
  let peak = all_max(own.x, thread);
  var sum = 0.0;
  for (var group = thread; group < GROUPS; group += THREADS) {
    sum += groups(row, group).z * exp(groups(row, group).x - peak);
  }
  let log_sum = log(all_sum(sum, thread));
  if (thread == 0u) {
    let token = min(report[row], TOKENS - 1u);
    report[LINE + row] = bitcast<u32>(logits(row, token / 4u)[token % 4u] - peak - log_sum);
  }
  for (var round = 1u; round <= count[0]; round++) {
    let logit = all_max(own.x, thread);
    if (all_max(select(-LAST.y, -own.y, own.x == logit), thread) == -own.y) {
      report[2u * LINE * round + row] = u32(own.y);
      report[2u * LINE * round + LINE + row] = bitcast<u32>(logit - peak - log_sum);
      let group = u32(own.y) / 4u % GROUPS;
      if (round < count[0]) {
        store_groups(row, group, vec4f(best_below(row, group, own), 0.0, 0.0));
        own = best_of_thread(row, thread);
      }
    }
  }
}
