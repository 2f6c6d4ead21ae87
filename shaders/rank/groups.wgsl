// For each group, its best contender and its sum of exp(logit − the best's). One thread a group.
{% include "rank/common.wgsl" %}

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
  if (id.x >= GROUPS) { return; }
  let best = best_below(id.y, id.x, FIRST);
  var sums = vec4f();
  for (var quad = id.x; quad < QUADS; quad += GROUPS) {
    sums += exp(four_logits(id.y, quad) - best.x);
  }
  store_groups(id.y, id.x, vec4f(best, dot(sums, vec4f(1.0)), 0.0));
}
