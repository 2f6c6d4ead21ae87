// A short causal convolution of each channel by itself. A thread takes `steps` rows of one quad.
{% include "delta_net/route.wgsl" %}
{% include "delta_net/taps.wgsl" %}

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
  let quad = id.x;
  if (quad >= {{ x.quads }}u) { return; }
  var span = 0u;
  var origin = 0u;
  var way = route_of(0u);
  for (var row = id.y * {{ steps }}u; row < (id.y + 1u) * {{ steps }}u; row++) {
    while (row >= origin + way.rows) {
      origin += way.rows;
      span++;
      if (span == {{ spans }}u || way.rows == 0u) { return; }
      way = route_of(span);
    }
    store_y(row, quad, convolved(way, origin, row - origin, quad, true));
  }
}
