// y = log Σ exp(logits) − logits[target], with no table of probabilities. One workgroup a row.
const THREADS = {{ threads }}u;
const WIDTH = {{ logits.width }}u;
const QUADS = {{ logits.quads }}u;

{% from "common/team.wgsl" import reduction %}
{{ reduction("row_max", "max", threads, threads, type="f32") }}
{{ reduction("row_sum", "sum", threads, threads, type="f32") }}

fn logit(row: u32, quad: u32) -> vec4f {
  let inside = 4u * quad + vec4u(0u, 1u, 2u, 3u) < vec4u(WIDTH);
  return select(vec4f(-1e30), logits(row, quad), inside);
}

@compute @workgroup_size(THREADS)
fn main(
  @builtin(workgroup_id) group: vec3u,
  @builtin(local_invocation_index) thread: u32,
) {
  // One pass: a thread's sums are relative to the largest logit that it has seen.
  var own_peak = -1e30;
  var sums = vec4f();
  for (var quad = thread; quad < QUADS; quad += THREADS) {
    let x = logit(group.y, quad);
    let higher = max(own_peak, max(max(x.x, x.y), max(x.z, x.w)));
    sums = sums * exp(own_peak - higher) + exp(x - higher);
    own_peak = higher;
  }
  let peak = row_max(own_peak, thread);
  let log_sum = peak + log(row_sum(dot(sums, vec4f(exp(own_peak - peak))), thread));
  if (thread == 0u) {
    let wanted = targets[group.y];
    store_log_sums(group.y, 0u, vec4f(log_sum));
    store_y(group.y, 0u, vec4f(log_sum - logits(group.y, wanted / 4u)[wanted % 4u]));
  }
}
