// y = w + scale · b·a, as words of eight f16. w is [n, k] in any weight type, a is [rank, k], and
// b is [n, rank]. A thread makes 16 neighbouring numbers in each of ROWS rows, which share their a.
{% from "matmul/runs.wgsl" import sixteen %}
{{ sixteen(w) }}
{{ sixteen(a) }}
const ROWS = {{ rows }}u;

fn word_of(low: vec4f, high: vec4f) -> vec4u {
  return vec4u(pack2x16float(low.xy), pack2x16float(low.zw), pack2x16float(high.xy), pack2x16float(high.zw));
}

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
  let run = id.x;
  let first = id.y * ROWS;
  if (run >= {{ w.width // 16 }}u) { return; }
  var changes: array<mat4x4f, ROWS>;
  for (var j = 0u; j < {{ a.rows }}u; j++) {
    let along = a_sixteen(j, run);
    for (var i = 0u; i < ROWS; i++) { changes[i] += b(first + i, j / 4u)[j % 4u] * along; }
  }
  for (var i = 0u; i < ROWS; i++) {
    let sum = w_sixteen(first + i, run) + {{ scale }} * changes[i];
    store_y(first + i, 2u * run, word_of(sum[0], sum[1]));
    store_y(first + i, 2u * run + 1u, word_of(sum[2], sum[3]));
  }
}
