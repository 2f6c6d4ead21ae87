// A thread's place among THREADS_M × THREADS_N. Each four neighbours form a square: a GPU serves
// a wide read of workgroup memory sooner when pairs of them want the same word.
fn place_of_thread(thread: u32) -> vec2u {
  let square = thread / 4u;
  return 2u * vec2u(square / (THREADS_N / 2u), square % (THREADS_N / 2u)) + vec2u(thread / 2u % 2u, thread % 2u);
}
