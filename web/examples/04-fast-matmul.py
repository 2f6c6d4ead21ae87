# Lesson 4: make a matmul fast
import numpy as np

# c = a · b, for square matrices that are stored row after row.
size = 64 if (await tablm.gpu.device()).is_software else 2048
a, b = np.random.default_rng(0).standard_normal((2, size, size), np.float32)

# 1. One thread for each number of c. It loads two numbers for each multiplication.
naive = """
@compute @workgroup_size(16, 16)
fn main(@builtin(global_invocation_id) id: vec3u) {
  var sum = 0.0;
  for (var k = 0u; k < N; k++) { sum += a[id.y * N + k] * b[k * N + id.x]; }
  c[id.y * N + id.x] = sum;
}"""

# 2. A workgroup's threads copy a 16×16 tile of each matrix into memory that they share.
# Each number that is loaded from a buffer now serves 16 multiplications.
tiled = """
var<workgroup> a_tile: array<array<f32, 16>, 16>;
var<workgroup> b_tile: array<array<f32, 16>, 16>;

@compute @workgroup_size(16, 16)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(local_invocation_id) own: vec3u) {
  var sum = 0.0;
  for (var start = 0u; start < N; start += 16u) {
    a_tile[own.y][own.x] = a[id.y * N + start + own.x];
    b_tile[own.y][own.x] = b[(start + own.y) * N + id.x];
    workgroupBarrier(); // wait until the tiles are full
    for (var k = 0u; k < 16u; k++) { sum += a_tile[own.y][k] * b_tile[k][own.x]; }
    workgroupBarrier(); // and until all have read them
  }
  c[id.y * N + id.x] = sum;
}"""

# 3. The same, but each thread keeps a 4×4 block of c in registers, and loads four numbers at once.
# Eight loads from the tiles now serve 64 multiplications, where two served one.
blocked = """
const W = N / 4u; // the vec4f in a row
var<workgroup> a_tile: array<array<mat4x4f, 8>, 8>;
var<workgroup> b_tile: array<array<mat4x4f, 8>, 8>;

@compute @workgroup_size(8, 8)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(local_invocation_id) own: vec3u) {
  var sums = mat4x4f();
  for (var start = 0u; start < W; start += 8u) {
    let i = 4u * id.y * W + start + own.x;
    let j = 4u * (start + own.y) * W + id.x;
    a_tile[own.y][own.x] = mat4x4f(a[i], a[i + W], a[i + 2u * W], a[i + 3u * W]);
    b_tile[own.y][own.x] = mat4x4f(b[j], b[j + W], b[j + 2u * W], b[j + 3u * W]);
    workgroupBarrier();
    // A mat4x4f is made of columns, and these hold rows. So b comes first.
    for (var k = 0u; k < 8u; k++) { sums += b_tile[k][own.x] * a_tile[own.y][k]; }
    workgroupBarrier();
  }
  for (var row = 0u; row < 4u; row++) { c[(4u * id.y + row) * W + id.x] = sums[row]; }
}"""

# 4. Check each against NumPy, and only then time it. A workgroup makes `side` × `side` of c.
rows = [0, size // 3, size - 1]
expected = a[rows].astype(float) @ b
steps = ("naive", naive, "f32", 16), ("tiled", tiled, "f32", 16), ("blocked", blocked, "vec4f", 32)
for name, source, number, side in steps:
    kernel = tablm.lab.Kernel(f"""{source}
    const N = {size}u;
    @group(0) @binding(0) var<storage, read> a: array<{number}>;
    @group(0) @binding(1) var<storage, read> b: array<{number}>;
    @group(0) @binding(2) var<storage, read_write> c: array<{number}>;
    """)
    grid = size // side, size // side
    c = await kernel.run(a, b, np.zeros_like(a), workgroups=grid)
    right = np.allclose(c[rows], expected, atol=1e-2)
    seconds = await kernel.time(a, b, c, workgroups=grid)
    print(f"{name:8} right: {right} {2 * size**3 / seconds / 1e9:10,.3f} GFLOP/s")
