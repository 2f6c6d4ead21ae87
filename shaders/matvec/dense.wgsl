// A piece of a matrix of floats: four weights from each of a thread's rows.
alias Piece = mat4x4f;

fn load(rows: vec4u, piece: u32) -> Piece {
  var loaded = Piece();
  for (var r = 0u; r < SHARE; r++) { loaded[r] = w(rows[r], piece); } // unroll
  return loaded;
}

// Each fma is spelled out, lest a compiler round differently for another number of rows.
fn plus_products(so_far: vec4f, loaded: Piece, row: u32, piece: u32) -> vec4f {
  let xs = x(row, piece);
  let columns = transpose(loaded);
  return fma(xs.wwww, columns[3], fma(xs.zzzz, columns[2], fma(xs.yyyy, columns[1], fma(xs.xxxx, columns[0], so_far))));
}
