// y = w + scale · b·a, or its transpose. w is [n, k] in any weight type, a is [rank, k], and b is
// [n, rank]. A thread makes 16 neighbouring numbers in each of four rows.
{% from "matmul/runs.wgsl" import sixteen %}
{{ sixteen(w) }}
{{ sixteen(a) }}

{% if y.dtype == "BITS" %}
fn word_of(low: vec4f, high: vec4f) -> vec4u {
  return vec4u(pack2x16float(low.xy), pack2x16float(low.zw), pack2x16float(high.xy), pack2x16float(high.zw));
}
{% endif %}

@compute @workgroup_size({{ threads_k }}, {{ threads_n }})
fn main(@builtin(global_invocation_id) id: vec3u) {
  let run = id.x;
  let first = 4u * id.y;
  if (run >= {{ w.width // 16 }}u || first >= {{ w.rows }}u) { return; }
  var sums: array<mat4x4f, 4>;
  for (var i = 0u; i < 4u; i++) { sums[i] = w_sixteen(first + i, run); }
  for (var quad = 0u; quad < {{ b.quads }}u; quad++) {
    let factors = {{ scale }} * mat4x4f(b(first, quad), b(first + 1u, quad), b(first + 2u, quad), b(first + 3u, quad));
    for (var j = 0u; j < 4u; j++) {
      let along = a_sixteen(4u * quad + j, run);
      for (var i = 0u; i < 4u; i++) { sums[i] += factors[i][j] * along; }
    }
  }
  for (var i = 0u; i < 4u; i++) {
    {% if transposed %}
    let columns = transpose(mat4x4f(sums[0][i], sums[1][i], sums[2][i], sums[3][i]));
    for (var j = 0u; j < 4u; j++) { store_y(16u * run + 4u * i + j, id.y, columns[j]); }
    {% elif y.dtype == "BITS" %}
    store_y(first + i, 2u * run, word_of(sums[i][0], sums[i][1]));
    store_y(first + i, 2u * run + 1u, word_of(sums[i][2], sums[i][3]));
    {% else %}
    for (var j = 0u; j < 4u; j++) { store_y(first + i, 4u * run + j, sums[i][j]); }
    {% endif %}
  }
}
