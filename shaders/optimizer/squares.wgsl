// Sums of the squares of a pool's gradients. Each workgroup sums every `groups`-th row into one
// quad of `sums`.
{% from "common/team.wgsl" import reduction %}

{{ reduction("group_sum", "sum", threads, threads) }}

@compute @workgroup_size({{ threads }})
fn main(
  @builtin(workgroup_id) group: vec3u,
  @builtin(local_invocation_index) thread: u32,
) {
  var sum = vec4f();
  for (var row = group.x; row < {{ gradients.rows }}u; row += {{ groups }}u) {
    for (var quad = thread; quad < {{ gradients.quads }}u; quad += {{ threads }}u) {
      let gradient = gradients(row, quad);
      sum += gradient * gradient;
    }
  }
  sum = group_sum(sum, thread);
  if (thread == 0u) { store_sums(0u, group.x, sum); }
}
