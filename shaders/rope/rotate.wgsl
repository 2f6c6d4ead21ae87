// Turns each pair of a head's first numbers by position · frequency, or back. One thread a quad.
{% import "rope/turn.wgsl" as turn %}
{{ turn }}
{{ turn.turning("turned", turns, interleaved, gain) }}

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
  if (id.x >= {{ x.quads }}u) { return; }
  let quad = id.x % {{ head_size // 4 }}u;
  let other = x(id.y, id.x - quad + turned_partner(quad));
  store_y(id.y, id.x, turned(x(id.y, id.x), other, quad, {{ "0u - " if backwards }}positions[id.y]));
}
