// The sum of each column of x, in a fixed order. With dy and a norm's `scales`, it is that of
// dy · x · scale, which is the gradient of the norm's weight.
// A workgroup takes ACROSS quads, and deals the rows out to its LANES and along grid z.
const ROWS = {{ x.rows }}u;
const QUADS = {{ x.quads }}u;
const ACROSS = {{ across }}u;
const LANES = {{ lanes }}u;
const SPLITS = {{ splits }}u;
var<workgroup> sums: array<vec4f, LANES * ACROSS>;

fn term(row: u32, quad: u32) -> vec4f {
{% if scales is defined %}
  return dy(row, quad) * x(row, quad) * scales(row, quad / {{ x.quads // scales.quads }}u).x;
{% else %}
  return x(row, quad);
{% endif %}
}

@compute @workgroup_size(ACROSS, LANES)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
  var sum = vec4f();
  for (var turn = 0u; turn < (ROWS + SPLITS * LANES - 1u) / (SPLITS * LANES); turn++) {
    let row = (turn * SPLITS + id.z) * LANES + id.y;
    // No branch, so that the loads of several turns can travel together.
    sum += select(vec4f(), term(min(row, ROWS - 1u), min(id.x, QUADS - 1u)), row < ROWS);
  }
{% if lanes > 1 %}
  for (var half = LANES / 2u; half > 0u; half /= 2u) {
    if (id.y >= half && id.y < 2u * half) { sums[thread] = sum; }
    workgroupBarrier();
    if (id.y < half) { sum += sums[thread + half * ACROSS]; }
  }
{% endif %}
  if (id.y == 0u && id.x < QUADS) { store_y(0u, id.z * QUADS + id.x, sum); }
}
