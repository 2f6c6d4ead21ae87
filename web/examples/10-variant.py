# Enter a matmul in the tuner
source = """
@compute @workgroup_size(8, 8)  // each thread makes four neighbouring numbers of y = x · wᵀ
fn main(@builtin(global_invocation_id) id: vec3u) {
  var sums = vec4f();
  for (var k = 0u; 4u * k < K; k++) {
    for (var i = 0u; i < 4u; i++) { sums[i] += dot(x_quad(id.y, k), w_quad(4u * id.x + i, k)); }
  }
  store_quad(id.y, id.x, sums);
}
"""
await tablm.lab.register_variant("mine", source, tile=(8, 32))  # this checks its answer
trials = (await tablm.lab.tune(measure="quantized"))["trials"]
timed = [trial for trial in trials if trial["job"] == "quantized" and trial["seconds"]]
for trial in sorted(timed, key=lambda trial: trial["seconds"]):
    print(f"{trial['variant']:14}{trial['seconds'] * 1e3:8.2f} ms")
