// y[text] = the mean, or the maximum, of the rows of x within the text's bounds. One thread a quad.
// Bounds that hold no row give zeros.
@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
  if (id.x >= {{ y.quads }}u) { return; }
  let start = bounds[id.y];
  let end = bounds[{{ bounds.width }}u + id.y];
  var pooled = vec4f();
  for (var row = start; row < end; row++) {
    let value = x(row, id.x);
    {% if maximum %}
    pooled = select(max(pooled, value), value, row == start);
    {% else %}
    pooled += value / f32(end - start);
    {% endif %}
  }
  store_y(id.y, id.x, pooled);
}
