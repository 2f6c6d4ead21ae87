// y = w · x: one new token goes through a matrix. One thread takes one row of w.
//   w  [N, K]
//   x  [K]     one for each sequence that is being decoded
//   y  [N]     the same
// N threads are too few to fill a GPU, and neighbouring threads read a whole row apart.
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
  let sequence = id.y;
  let n = id.x;
  if (n >= N) { return; }
  var sum = 0.0;
  for (var k = 0u; k < K; k++) {
    sum += load_w(n, k) * load_x(sequence, k);
  }
  store_y(sequence, n, sum);
}
