{# Lets a tiled product work on the tiles that group.wgsl has sorted. To the kernel, w is the one
   expert of its tile, and x and y have a row for each row of the tiles. #}
var<private> first_row_of_expert: u32;

// False for a tile that is empty, or whose expert lies in another buffer.
fn enter(tile: u32) -> bool {
  let expert = groups[tile] - {{ stack.first_expert }}u;
  first_row_of_expert = expert * {{ stack.stride }}u + {{ stack.first_row }}u;
  return expert < {{ matrices.rows // stack.stride }}u;
}

fn pair_of(row: u32) -> u32 {
  return groups[{{ m // tile_m }}u + row];
}

fn is_pair(pair: u32) -> bool {
  return pair < {{ y.rows * slots }}u;
}

fn w(row: u32, piece: u32) -> {{ "Run" if w.layout.quantized else "vec4f" }} {
  return matrices(first_row_of_expert + row, piece);
}

{% if w.layout.quantized %}
fn w_at(row: u32, digits: Digits) -> Run { return matrices_at(first_row_of_expert + row, digits); }
{% endif %}

fn x(row: u32, piece: u32) -> {{ "vec4u" if x.dtype == "BITS" else "vec4f" }} {
  let pair = select(0u, pair_of(row), is_pair(pair_of(row)));
  return tokens(pair / {{ slots }}u, piece{{ " + pair %% %du * %du" % (slots, x.quads) if x.width < tokens.width }});
}

fn output_of(row: u32, quad: u32, split: u32) -> Output {
  const QUADS = {{ n // 4 }}u;
  let pair = pair_of(row);
  return Output(pair / {{ slots }}u, pair % {{ slots }}u * QUADS + quad, is_pair(pair) && quad < QUADS);
}
