// y = the weighted sum over a token's slots, which lie side by side in x. One thread a quad.
@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
  if (id.x >= {{ y.quads }}u) { return; }
  var sum = vec4f();
  {% for slot in range(x.quads // y.quads) %}
  sum += x(id.y, {{ slot * y.quads }}u + id.x) * routes(id.y, {{ slot }}u).y;
  {% endfor %}
  store_y(id.y, id.x, sum);
}
