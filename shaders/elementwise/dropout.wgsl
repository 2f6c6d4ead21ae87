// y = 0 by `chance`, and else x / (1 − chance). One thread a quad. Each number's draw is a hash of
// its place, the run's `seed` and this dropout's `salt`.
{% include "common/rows.wgsl" %}

// The output function of a PCG generator.
fn hash(key: vec4u) -> vec4u {
  let state = key * 747796405u + 2891336453u;
  let word = ((state >> ((state >> vec4u(28u)) + 4u)) ^ state) * 277803737u;
  return (word >> vec4u(22u)) ^ word;
}

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
  let row = row_of(id);
  if (row >= {{ y.rows }}u || id.x >= {{ y.quads }}u) { return; }
  let of_row = hash(hash(hash(hash(vec4u(seed[0])) + seed[1]) + salt[0]) + row);
  let draws = hash(of_row ^ hash(4u * id.x + vec4u(0u, 1u, 2u, 3u)));
  let kept = draws >= vec4u({{ (chance * 2**32) | int }}u);
  store_y(row, id.x, select(vec4f(), x(row, id.x) / {{ 1 - chance }}, kept));
}
