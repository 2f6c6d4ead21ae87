// Rounds x to signed bytes, for 8-bit dot products. One thread a block of 32.
{% from "matmul/rounding.wgsl" import rounding %}
{% include "common/rows.wgsl" %}

{{ rounding(x, blocks) }}

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
  if (id.x < {{ blocks.quads // 3 }}u && row_of(id) < {{ x.rows }}u) { round_block(row_of(id), id.x, id.x); }
}
