
fn fetch(token: u32, rows: vec4u, piece: u32) -> Piece { return load(rows, piece); }

fn add(sums: ptr<function, Sums>, fetched: Piece, first_x: u32, piece: u32) {
  for (var row = 0u; row < X_ROWS; row++) { // unroll
    (*sums)[row] = plus_products((*sums)[row], fetched, first_x + row, piece);
  }
}
