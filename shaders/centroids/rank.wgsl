// y = how many scores of its row come before each one: the larger, and the equal ones to its left.
// One thread a quad.

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
  if (id.x >= {{ scores.quads }}u) { return; }
  let own = scores(id.y, id.x);
  let places = 4u * id.x + vec4u(0u, 1u, 2u, 3u);
  var rank = vec4f();
  for (var quad = 0u; quad < {{ scores.quads }}u; quad++) {
    let others = scores(id.y, quad);
    {% for i in range(4) %}
    if (4u * quad + {{ i }}u < {{ scores.width }}u) {
      let other = vec4f(others[{{ i }}]);
      rank += vec4f(select(other > own, other >= own, vec4u(4u * quad + {{ i }}u) < places));
    }
    {% endfor %}
  }
  store_y(id.y, id.x, rank);
}
