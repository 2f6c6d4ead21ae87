// A chunk of a matrix of floats: four weights from each of a thread's rows.
alias Chunk = mat4x4f;

fn load(rows: vec4u, chunk: u32) -> Chunk {
  var loaded = Chunk();
  for (var r = 0u; r < W_ROWS; r++) { loaded[r] = w(rows[r], chunk); } // unroll
  return loaded;
}

// Each fma is spelled out, lest a compiler round differently for another number of rows.
fn plus_products(so_far: vec4f, loaded: Chunk, row: u32, chunk: u32) -> vec4f {
  let xs = x(row, chunk);
  let columns = transpose(loaded);
  return fma(xs.wwww, columns[3], fma(xs.zzzz, columns[2], fma(xs.yyyy, columns[1], fma(xs.xxxx, columns[0], so_far))));
}
