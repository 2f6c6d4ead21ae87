// Rearranges rows of a file's blocks into the bodies and extras that gpu/layout.py describes.
// One thread a word of the result.
const THREADS = {{ threads }}u;
const BLOCKS = {{ blocks }}u; // in a row
const WORDS = {{ packed.width }}u; // in a row of the result
const BLOCK_BYTES = {{ layout.block_bytes }}u;
const EXTRA_START = {{ layout.extra_start }}u;
const EXTRA_BYTES = {{ layout.extra_bytes }}u;
const EXTRA_SLOT = {{ layout.extra_slot }}u;
const BODY_BYTES = BLOCK_BYTES - EXTRA_BYTES;
const UNIT = 2u - BLOCK_BYTES % 2u; // bytes that move together

// Where the file has what would lie at `byte` if its blocks were rearranged.
fn in_file(byte: u32) -> u32 {
  let block = byte - byte % BLOCK_BYTES;
  var inside = byte - block;
  {% for start, end in layout.order[:-1] %}
  if (inside < {{ end - start }}u) { return block + {{ start }}u + inside; }
  inside -= {{ end - start }}u;
  {% endfor %}
  return block + {{ layout.order[-1][0] if layout.order else 0 }}u + inside;
}

fn file_unit(rearranged: u32) -> u32 {
  let byte = in_file(rearranged);
  return (file[byte / 4u] >> (byte % 4u * 8u)) & ((1u << (8u * UNIT)) - 1u);
}

// What belongs at `byte` of a row on the GPU.
fn packed_unit(row: u32, byte: u32) -> u32 {
  let start = row * BLOCKS * BLOCK_BYTES;
  if (byte < BLOCKS * BODY_BYTES) {
    let block = byte / BODY_BYTES;
    let inside = byte % BODY_BYTES;
    let skipped = select(0u, EXTRA_BYTES, inside >= EXTRA_START);
    return file_unit(start + block * BLOCK_BYTES + inside + skipped);
  }
  let block = (byte - BLOCKS * BODY_BYTES) / EXTRA_SLOT;
  let inside = byte % EXTRA_SLOT;
  if (block >= BLOCKS || inside >= EXTRA_BYTES) { return 0u; }
  return file_unit(start + block * BLOCK_BYTES + EXTRA_START + inside);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) id: vec3u) {
  if (id.x >= WORDS) { return; }
  var word = 0u;
  for (var at = 0u; at < 4u; at += UNIT) { word |= packed_unit(id.y, 4u * id.x + at) << (8u * at); } // unroll
  packed[id.y * WORDS + id.x] = word;
}
