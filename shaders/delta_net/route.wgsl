// `ops.Route`: the slot that a span takes its state from, and those that it leaves it in.
// A span's last `drafted` rows may be rejected, so its slot gets the state before them, and a note
// of each. The next span starts by replaying the notes of the rows that were accepted.
const NO_SLOT = {{ no_slot }}u;

struct Route {
  source: u32,
  rows: u32,
  last: u32,
  snapshot_rows: u32,
  snapshot: u32,
  replayed: u32,
  drafted: u32,
}

fn route_of(span: u32) -> Route {
  return Route({% for i in range(7) %}{{ "route[%du * span + %du]" % (route.width, i) if i < route.width else "0u" }}, {% endfor %});
}

// The spans of a pass follow each other.
fn first_row_of(span: u32) -> u32 {
  var row = 0u;
  {% if spans > 1 %}
  for (var earlier = 0u; earlier < span; earlier++) { row += route_of(earlier).rows; }
  {% endif %}
  return row;
}

fn sure_rows(way: Route) -> u32 {
  return way.rows - way.drafted;
}

// Where the state after `rows` rows goes, if anywhere.
fn slot_after(way: Route, rows: u32) -> u32 {
  return select(select(NO_SLOT, way.snapshot, rows == way.snapshot_rows), way.last, rows == sure_rows(way));
}
