// Makes one row of each square of `side` × `side` patches: their mean, or all of them side by side.
// One thread a quad.
fn quad_of(square: u32, member: u32, quad: u32) -> vec4f {
  let across = grid[1] / {{ side }}u;
  let row = square / across * {{ side }}u + member / {{ side }}u;
  let column = square % across * {{ side }}u + member % {{ side }}u;
  return x(min(row * grid[1] + column, {{ x.rows - 1 }}u), quad);
}

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
  if (id.x >= {{ y.quads }}u) { return; }
{% if averages %}
  var sum = vec4f();
  for (var member = 0u; member < {{ side * side }}u; member++) { sum += quad_of(id.y, member, id.x); }
  store_y(id.y, id.x, sum / {{ side * side }}.0);
{% else %}
  store_y(id.y, id.x, quad_of(id.y, id.x / {{ x.quads }}u, id.x % {{ x.quads }}u));
{% endif %}
}
