// y = w + SCALE · b·a in f16, or its transpose. w is [N, K] in any weight type, a is [rank, K], and
// b is [N, rank]. A thread makes a run of 16 neighbouring numbers in each of four rows.
const N = {{ w.rows }}u;
const RUNS = {{ w.width // 16 }}u; // in a row
const RANK_QUADS = {{ b.quads }}u;
const SCALE = {{ scale }};

{% from "matmul/runs.wgsl" import sixteen %}
{{ sixteen(w) }}
{{ sixteen(a) }}

{% if transposed %}
fn store_runs(first: u32, run: u32, sums: array<mat4x4f, 4>) {
  for (var quad = 0u; quad < 4u; quad++) { // unroll
    let columns = transpose(mat4x4f(sums[0][quad], sums[1][quad], sums[2][quad], sums[3][quad]));
    for (var i = 0u; i < 4u; i++) { store_y(16u * run + 4u * quad + i, first / 4u, columns[i]); } // unroll
  }
}
{% else %}
fn halves(x: vec4f) -> vec2u { return vec2u(pack2x16float(x.xy), pack2x16float(x.zw)); }

// As words of eight, since a store of four would fill too little of a line of memory.
fn store_runs(first: u32, run: u32, sums: array<mat4x4f, 4>) {
  for (var row = 0u; row < 4u; row++) { // unroll
    store_y(first + row, 2u * run, vec4u(halves(sums[row][0]), halves(sums[row][1])));
    store_y(first + row, 2u * run + 1u, vec4u(halves(sums[row][2]), halves(sums[row][3])));
  }
}
{% endif %}

@compute @workgroup_size({{ across }}, {{ down }})
fn main(@builtin(global_invocation_id) id: vec3u) {
  let run = id.x;
  let first = 4u * id.y;
  if (run >= RUNS || first >= N) { return; }
  var sums: array<mat4x4f, 4>;
  for (var row = 0u; row < 4u; row++) { sums[row] = w_sixteen(first + row, run); } // unroll
  for (var quad = 0u; quad < RANK_QUADS; quad++) {
    let factors = SCALE * mat4x4f(b(first, quad), b(first + 1u, quad), b(first + 2u, quad), b(first + 3u, quad));
    for (var i = 0u; i < 4u; i++) { // unroll
      let along = a_sixteen(4u * quad + i, run); // past the rank, its factor is 0
      for (var row = 0u; row < 4u; row++) { sums[row] += factors[row][i] * along; } // unroll
    }
  }
  store_runs(first, run, sums);
}
