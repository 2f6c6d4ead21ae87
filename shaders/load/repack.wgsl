// Rearranges rows of a file's blocks into the bodies and extras that gpu/layout.py describes.
// One thread a word of the result.
{# It moves two bytes at a time, or one where blocks have an odd size. #}
{% set unit, size, mask = ("byte", 1, "0xffu") if layout.block_bytes % 2 else ("half", 2, "0xffffu") %}
{% if layout.order %}
// Where the file has what would lie at `byte` if its blocks were rearranged.
fn in_file(byte: u32) -> u32 {
  let block = byte - byte % {{ layout.block_bytes }}u;
  var inside = byte - block;
  {% for start, end in layout.order[:-1] %}
  if (inside < {{ end - start }}u) { return block + {{ start }}u + inside; }
  inside -= {{ end - start }}u;
  {% endfor %}
  return block + {{ layout.order[-1][0] }}u + inside;
}

{% endif %}
fn file_{{ unit }}({{ "rearranged" if layout.order else "byte" }}: u32) -> u32 {
{% if layout.order %}
  let byte = in_file(rearranged);
{% endif %}
  return (file[byte / 4u] >> (byte % 4u * 8u)) & {{ mask }};
}

// The {{ "two bytes that belong" if size == 2 else "byte that belongs" }} at `byte` of a row on the GPU.
fn packed_{{ unit }}(row: u32, byte: u32) -> u32 {
  let start = row * {{ blocks * layout.block_bytes }}u;
  if (byte < {{ blocks * layout.body_bytes }}u) {
    let block = byte / {{ layout.body_bytes }}u;
    let inside = byte % {{ layout.body_bytes }}u;
    let skipped = select(0u, {{ layout.extra_bytes }}u, inside >= {{ layout.extra_start }}u);
    return file_{{ unit }}(start + block * {{ layout.block_bytes }}u + inside + skipped);
  }
  let block = (byte - {{ blocks * layout.body_bytes }}u) / {{ layout.extra_slot }}u;
  let inside = byte % {{ layout.extra_slot }}u;
  if (block >= {{ blocks }}u || inside >= {{ layout.extra_bytes }}u) { return 0u; }
  return file_{{ unit }}(start + block * {{ layout.block_bytes }}u + {{ layout.extra_start }}u + inside);
}

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
  if (id.x >= {{ packed.width }}u) { return; }
  let word = packed_{{ unit }}(id.y, 4u * id.x){% for at in range(size, 4, size) %} | (packed_{{ unit }}(id.y, 4u * id.x + {{ at }}u) << {{ 8 * at }}u){% endfor %};
  packed[id.y * {{ packed.width }}u + id.x] = word;
}
