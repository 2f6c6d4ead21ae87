// The gradient of the router's logits from that of the weights. It is zero for an expert that was
// not chosen. One thread a quad.
@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
  if (id.x >= {{ y.quads }}u) { return; }
  var total = 0.0;
  for (var slot = 0u; slot < {{ routes.quads }}u; slot++) { total += routes(id.y, slot).y * dy(id.y, slot).y; }
  var gradient = vec4f();
  for (var slot = 0u; slot < {{ routes.quads }}u; slot++) {
    let route = routes(id.y, slot);
    let own = route.w * (route.y * dy(id.y, slot).y - route.z * total);
    gradient = select(gradient, vec4f(own), 4u * id.x + vec4u(0u, 1u, 2u, 3u) == vec4u(u32(route.x)));
  }
  store_y(id.y, id.x, gradient);
}
