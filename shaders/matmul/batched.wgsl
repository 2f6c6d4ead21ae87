// y[m, n] = Σk a[m, k] · b[k, n], for each sequence (grid y) and each head (grid z). A thread makes
// a 4×4 block. A "T" in `form` says that a, or b, is stored transposed.
const M = {{ m }}u; // the rows of a sequence, in all three
const N_QUADS = {{ n // 4 }}u;

{% for x in (a, b) %}
// Its columns are four rows of one head.
fn block_of_{{ x.name }}(first_row: u32, quad: u32) -> mat4x4f {
  return mat4x4f({% for i in range(4) %}{{ x.name }}(first_row + {{ i }}u, quad), {% endfor %});
}
{% endfor %}

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
  let i = id.x / N_QUADS;
  let j = id.x % N_QUADS;
  if (4u * i >= M) { return; }
  let origin = id.y * M;
  let a_start = id.z * {{ (m if form == "TN" else k) // 4 }}u;
  let b_start = id.z * {{ (k if form == "NT" else n) // 4 }}u;
  var sums = mat4x4f();
  for (var k = 0u; k < {{ k // 4 }}u; k++) {
{% if form == "TN" %}
    let left = transpose(block_of_a(origin + 4u * k, a_start + i));
{% else %}
    let left = block_of_a(origin + 4u * i, a_start + k);
{% endif %}
{% if form == "NT" %}
    let right = transpose(block_of_b(origin + 4u * j, b_start + k));
{% else %}
    let right = block_of_b(origin + 4u * k, b_start + j);
{% endif %}
    sums += right * left;
  }
  for (var row = 0u; row < 4u; row++) {
    store_y(origin + 4u * i + row, id.z * N_QUADS + j, sums[row]);
  }
}
