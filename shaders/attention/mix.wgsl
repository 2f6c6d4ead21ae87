// y = pattern · values, which are bound as `k`. One thread takes a quad of one head.
{% set quads = head_size // 4 %}
{% include "attention/span.wgsl" %}

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
  if (id.x >= {{ y.quads }}u) { return; }
  let row = id.y;
  let head = id.x / {{ quads }}u;
  let column = head / {{ y.width // k.width }}u * {{ quads }}u + id.x % {{ quads }}u;
  var sum = vec4f();
  for (var key = first_key(row); key <= last_key(row); key++) {
    sum += pattern(row, head * {{ keys // 4 }}u + key / 4u)[key % 4u] * k(place_of(row, key), column);
  }
  store_y(row, id.x, sum);
}
