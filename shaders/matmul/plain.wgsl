// Each thread makes a few 4×4 blocks of y straight from storage. With no barrier, it suits a GPU
// made of software. Either operand may be stored transposed.
{% include "matmul/common.wgsl" %}

{% set threads, blocks = tile_n // 4, tile_m // 4 %}
{% set by_runs = w.layout.quantized and not w_transposed %}

{# Column k of a block holds four rows or columns of y's worth. Past the end of k it is zero. #}
{% macro block_of(b, transposed) %}
fn block_{{ b.name }}(block: u32, k_quad: u32) -> mat4x4f {
  {% set first, quad = ("k_quad", "block") if transposed else ("block", "k_quad") %}
  let stored = mat4x4f(
    {% for i in range(4) %}
    {% set row = "4u * %s + %du" % (first, i) %}
    {% set safe_row = "min(%s, %du)" % (row, b.rows - 1) %}
    {% if b.layout.quantized %}
    run_quad({{ b.name }}({{ safe_row }}, {{ quad }} / 4u), {{ quad }} % 4u)
    {%- else %}
    {{ b.name }}({{ safe_row }}, {{ quad }})
    {%- endif %}{{ " * f32(%s < %du)" % (row, b.rows) if transposed and b.rows % 4 else "" }},
    {% endfor %}
  );
  return {{ "stored" if transposed else "transpose(stored)" }};
}
{% endmacro %}
{{ block_of(x, x_transposed) }}
{{ block_of(w, w_transposed) }}

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
  {{ "if (!enter(id.y)) { return; }" if groups is defined }}
  if (id.x >= {{ ceil_div(n, 4) }}u) { return; }
  {% for m in range(blocks) %}
  var sums{{ m }} = mat4x4f();
  {% endfor %}
{% if by_runs %}
  for (var run = 0u; run < {{ w.pieces }}u; run++) {
    let rows = min(4u * id.x + vec4u(0u, 1u, 2u, 3u), vec4u({{ w.rows - 1 }}u));
    let runs = array(w(rows.x, run), w(rows.y, run), w(rows.z, run), w(rows.w, run));
    for (var k_quad = 4u * run; k_quad < 4u * run + 4u; k_quad++) {
      let i = k_quad % 4u;
      let weights = transpose(mat4x4f(run_quad(runs[0], i), run_quad(runs[1], i), run_quad(runs[2], i), run_quad(runs[3], i)));
{% else %}
  {
    for (var k_quad = 0u; k_quad < {{ ceil_div(k, 4) }}u; k_quad++) {
      let weights = block_w(id.x, k_quad);
{% endif %}
      {% for m in range(blocks) %}
      sums{{ m }} += weights * transpose(block_x(id.y * {{ blocks }}u + {{ m }}u, k_quad));
      {% endfor %}
    }
  }
  {% for m in range(blocks) %}
  for (var i = 0u; i < 4u; i++) {
    store_inside((id.y * {{ blocks }}u + {{ m }}u) * 4u + i, id.x, 0u, sums{{ m }}[i]);
  }
  {% endfor %}
}
