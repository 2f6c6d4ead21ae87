// y[id] = Σ x[row] over the rows that have that id, as in a table's gradient. One thread a quad.
// `sorted` lists the rows by id, so a thread finds its own by bisection, and adds in a fixed order.
{% include "common/rows.wgsl" %}

const ROWS = {{ sorted.width }}u;

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) thread: vec3u) {
  let id = row_of(thread);
  if (id >= {{ y.rows }}u || thread.x >= {{ y.quads }}u) { return; }
  var place = 0u;
  for (var end = ROWS; place < end;) {
    let middle = (place + end) / 2u;
    if (ids[sorted[middle]] < id) { place = middle + 1u; } else { end = middle; }
  }
  var sum = vec4f();
  // Eight at a time, or a common token's loads would wait for each other one by one.
  for (; place < ROWS && ids[sorted[place]] == id; place += 8u) {
    for (var i = 0u; i < 8u; i++) { // unroll
      let row = sorted[min(place + i, ROWS - 1u)];
      sum += select(vec4f(), x(row, thread.x), (place + i < ROWS) & (ids[row] == id));
    }
  }
  store_y(id, thread.x, sum);
}
