// Keeps the hidden state of each sequence's last accepted row for a draft head, or without `x`
// gives it back. One thread a quad.
{% include "sample/slot.wgsl" %}

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
  if (id.x >= {{ kept.quads }}u) { return; }
  let first = id.y * STEP_ROWS;
{% if x is defined %}
  store_kept(slot_of(first), id.x, x(first + slots[fields_of(first) + ACCEPTED], id.x));
{% else %}
  store_y(id.y, id.x, kept(slot_of(first), id.x));
{% endif %}
}
