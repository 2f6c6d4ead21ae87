{# Defines NAME_sixteen(row, run): 16 neighbouring numbers of any type, as the columns of a matrix.
   They are zero past the end of the row. Rows past the last repeat it. #}
{% macro sixteen(b) %}
fn {{ b.name }}_sixteen(any_row: u32, run: u32) -> mat4x4f {
  let row = min(any_row, {{ b.rows - 1 }}u);
  var numbers = mat4x4f();
{% if b.layout.quantized %}
  if (run < {{ b.pieces }}u) {
    let stored = {{ b.name }}(row, run);
    numbers = mat4x4f(run_quad(stored, 0u), run_quad(stored, 1u), run_quad(stored, 2u), run_quad(stored, 3u));
  }
{% else %}
  for (var i = 0u; i < 4u; i++) { // unroll
    if (4u * run + i < {{ b.quads }}u) { numbers[i] = {{ b.name }}(row, 4u * run + i); }
  }
{% endif %}
  return numbers;
}
{% endmacro %}
