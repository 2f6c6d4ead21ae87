// y = x · wᵀ: a prompt's M tokens go through a matrix. One thread makes one number of y.
//   x  [M, K]  a row for each token
//   w  [N, K]  a row for each output
//   y  [M, N]
// It loads two numbers for each multiplication, and no thread uses what another has loaded.
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
  let m = id.y;
  let n = id.x;
  if (n >= N) { return; }
  var sum = 0.0;
  for (var k = 0u; k < K; k++) {
    sum += load_x(m, k) * load_w(n, k);
  }
  store_y(m, n, sum);
}
