
fn fetch(token: u32, rows: vec4u, chunk: u32) -> Chunk { return load(rows, chunk); }

fn add(sums: ptr<function, Sums>, fetched: Chunk, first_x: u32, chunk: u32) {
  for (var row = 0u; row < X_ROWS; row++) { // unroll
    (*sums)[row] = plus_products((*sums)[row], fetched, first_x + row, chunk);
  }
}
