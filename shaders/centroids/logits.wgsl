// y = x · a token's row of w, if the rank of its cluster is below `used`, and else `left_out`.
// One thread a quad of tokens, most of which read no row.

fn logit(row: u32, token: u32) -> f32 {
  let cluster = cluster_of[{{ first_row }}u + token];
  if (ranks(row, cluster / 4u)[cluster % 4u] >= {{ used }}.0) { return {{ left_out }}; }
  var sum = vec4f();
  for (var quad = 0u; quad < {{ x.quads }}u; quad++) { sum += x(row, quad) * w(token, quad); }
  return dot(sum, vec4f(1.0));
}

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
  if (4u * id.x >= {{ w.rows }}u) { return; }
  var found = vec4f();
  for (var i = 0u; i < 4u && 4u * id.x + i < {{ w.rows }}u; i++) {
    found[i] = logit(id.y, 4u * id.x + i);
  }
  store_y(id.y, {{ first_row // 4 }}u + id.x, found);
}
