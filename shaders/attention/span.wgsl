// The keys that a row's queries see: cells of a cache, or else rows of the batch. A window narrows
// the table's range on both sides of the row's own key.
{% from "attention/table.wgsl" import entry, place, position_of, cell_of %}
{% set whole = positions.rows > 2 %}
fn own_key(row: u32) -> u32 {
  return {{ cell_of(positions, "row") if cached or whole else "row" }};
}

fn first_key(row: u32) -> u32 {
  let first = {{ entry(positions, 3, "row") if whole else "own_key(row) - " ~ position_of(positions, "row") }};
  return {{ "max(first, own_key(row) - min(own_key(row), %du))" % (window - 1) if window else "first" }};
}

fn last_key(row: u32) -> u32 {
  let last = {{ entry(positions, 4, "row") if whole else "own_key(row)" }};
  return {{ "min(last, own_key(row) + %du)" % (window - 1) if window else "last" }};
}
{% if k is defined %}

// The row of k and v that holds a key of the sequence of `row`.
fn place_of(row: u32, key: u32) -> u32 {
  return {{ place(k, ring, pages, positions, "row", "key") }};
}

fn places_of(row: u32, keys: vec4u) -> vec4u {
  return vec4u(place_of(row, keys.x), place_of(row, keys.y), place_of(row, keys.z), place_of(row, keys.w));
}
{% endif %}
