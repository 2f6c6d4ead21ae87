// Chooses each token's experts. One workgroup a token.
{% include "experts/routing.wgsl" %}


@compute @workgroup_size({{ threads }})
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  route(group.y, thread);
}
