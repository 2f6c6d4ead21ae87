// RMSNorm: y = x / sqrt(mean(x²) + EPS) · weight. One thread takes one head of one token.
//   x, y    [tokens, HEADS, SIZE]  HEADS is 1 for a norm over the whole row
//   weight  [SIZE]
// While decoding there is one token, so one thread works and the rest of the GPU waits.
@compute @workgroup_size(1)
fn main(@builtin(global_invocation_id) id: vec3u) {
  let token = id.y;
  let start = id.x * SIZE;
  var squares = 0.0;
  for (var i = 0u; i < SIZE; i++) {
    squares += load_x(token, start + i) * load_x(token, start + i);
  }
  let scale = 1.0 / sqrt(squares / f32(SIZE) + EPS);
  for (var i = 0u; i < SIZE; i++) {
    store_y(token, start + i, load_x(token, start + i) * scale * load_weight(0u, i));
  }
}
