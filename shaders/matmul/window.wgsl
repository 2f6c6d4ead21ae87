{# What a step takes from the operand b: ROWS rows as it is stored, and PIECES pieces of each. A piece
   is a run of quantized weights, or else `piece_size` numbers. Each thread takes TURNS of them. #}
{% macro window(b, side, transposed, piece_size, depth, is_ragged) %}
{% set piece_size = 16 if b.layout.quantized else piece_size %}
const TRANSPOSED = {{ transposed | lower }};
const ROWS = {{ depth if transposed else side }}u;
const PIECES = {{ (side if transposed else depth) // piece_size }}u;
const TURNS = (ROWS * PIECES + THREADS - 1u) / THREADS;
const ALL_ROWS = {{ b.rows }}u;
const ALL_PIECES = {{ b.pieces if b.layout.quantized or b.dtype == "BITS" else ceil_div(b.width, piece_size) }}u;
const RAGGED = {{ is_ragged | lower }}; // the steps go on past the end of k

fn is_taken(slot: u32) -> bool { return ROWS * PIECES % THREADS == 0u || slot < ROWS * PIECES; }

struct Place {
  row: u32,
  piece: u32,
  inside: bool, // if not, this is the nearest place that is, so a load needs no branch
}

fn place_of(tile: u32, k_step: u32, own_row: u32, own_piece: u32) -> Place {
  const MAY_PASS_ROWS = ALL_ROWS % ROWS != 0u || ROWS * PIECES % THREADS != 0u || (TRANSPOSED && RAGGED);
  const MAY_PASS_PIECES = ALL_PIECES % PIECES != 0u || (!TRANSPOSED && RAGGED);
  let any_row = select(tile, k_step, TRANSPOSED) * ROWS + own_row;
  let any_piece = select(k_step, tile, TRANSPOSED) * PIECES + own_piece;
  let row = select(any_row, min(any_row, ALL_ROWS - 1u), MAY_PASS_ROWS);
  let piece = select(any_piece, min(any_piece, ALL_PIECES - 1u), MAY_PASS_PIECES);
  return Place(row, piece, row == any_row && piece == any_piece);
}
{% endmacro %}
