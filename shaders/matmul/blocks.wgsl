// block_x and block_w give plain.wgsl the 4×4 blocks of operands of any type, which may be stored transposed.
// A block's columns go along k, and each holds four rows. Past the end of k it is zero.
{% for b, transposed in (x, x_transposed), (w, w_transposed) %}
{% filter instance(b.name) %}
const ROWS = {{ b.rows }}u;
const TRANSPOSED = {{ transposed | lower }};

fn stored(row: u32, quad: u32) -> vec4f {
  return {{ ("run_quad(%s(row, quad / 4u), quad %% 4u)" if b.layout.quantized else "%s(row, quad)") % b.name }};
}

fn block(index: u32, k_quad: u32) -> mat4x4f {
  var rows: mat4x4f;
  for (var i = 0u; i < 4u; i++) { // unroll
    let row = 4u * select(index, k_quad, TRANSPOSED) + i;
    rows[i] = stored(min(row, ROWS - 1u), select(k_quad, index, TRANSPOSED));
    if (TRANSPOSED && ROWS % 4u != 0u) { rows[i] *= f32(row < ROWS); }
  }
  if (TRANSPOSED) { return rows; }
  return transpose(rows);
}
{% endfilter %}
{% endfor %}
