// What gates.wgsl has worked out for one row and head.
struct Gate {
  decay: f32, // 0 at the start of a sequence
  beta: f32,
  slope: f32, // of log(decay), by alpha
  starts: bool,
}

fn gate_of(row: u32, head: u32) -> Gate {
  let quad = gates(row, head);
  return Gate(quad.x, quad.y, quad.z, quad.w == 0.0);
}

