// The gated delta rule, a row at a time:  S *= decay;  S += k (beta (v − kS))ᵀ;  y = qS.
// The columns of a head's S are independent. A workgroup takes COLUMNS of them, and LANES
// threads hold each in registers. q, k and v come through workgroup memory, STEPS rows at a time.
{% include "delta_net/route.wgsl" %}

const KEY_HEADS = {{ key_heads }}u;
const VALUE_HEADS = {{ value_heads }}u;
const GROUPED = {{ grouped | lower }}; // whether the value heads of one key head are neighbours
const QUADS = {{ key_size // 4 }}u; // of a key, and so of a column of S
const VALUE_SIZE = {{ value_size }}u; // the columns of S
const COLUMNS = {{ columns }}u;
const LANES = {{ lanes }}u;
const STEPS = {{ steps }}u;
const SPANS = {{ spans }}u;
const DRAFTS = {{ drafts | lower }};
const THREADS = COLUMNS * LANES;
const HELD = QUADS / LANES;
const COLUMN_QUADS = COLUMNS / 4u;
const LOADERS = min(min(THREADS / STEPS, QUADS), {{ row_threads }}u);
const_assert QUADS % LANES == 0 && VALUE_SIZE % COLUMNS == 0 && COLUMNS % 4 == 0;

// q and k are staged as they come. Their L2 norms scale the dot products instead.
struct Factors {
  decay: f32,
  beta: f32,
  key_scale: f32,
  query_scale: f32,
  overlap: f32, // q · k
}

var<workgroup> queries: array<array<array<vec4f, LANES>, HELD>, STEPS>;
var<workgroup> keys: array<array<array<vec4f, LANES>, HELD>, STEPS>;
var<workgroup> values: array<vec4f, STEPS * COLUMN_QUADS>;
var<workgroup> products: array<array<vec3f, LOADERS>, STEPS>;
var<workgroup> factors: array<Factors, STEPS>;
var<workgroup> outputs: array<array<f32, 4>, STEPS * COLUMN_QUADS>;
var<workgroup> changes: array<array<f32, 4>, select(1u, STEPS * COLUMN_QUADS, DRAFTS)>;
// Rows take turns with the two halves, so that each needs only one barrier.
var<workgroup> parts: array<array<array<vec2f, LANES>, COLUMNS>, 2>;

// After its state, a slot has a note for each drafted row: each column's change, k, and the decays.
const KEYS_IN_NOTE = VALUE_HEADS * VALUE_SIZE / 4u;
const DECAYS_IN_NOTE = KEYS_IN_NOTE + KEY_HEADS * QUADS;

fn note_at(drafted_row: u32) -> u32 {
  return VALUE_HEADS * VALUE_SIZE * QUADS + drafted_row * (DECAYS_IN_NOTE + VALUE_HEADS);
}

fn key_head_of(head: u32) -> u32 {
  return select(head % KEY_HEADS, head / (VALUE_HEADS / KEY_HEADS), GROUPED);
}

fn is_first_of_key_head(head: u32) -> bool {
  return select((head < KEY_HEADS), head % (VALUE_HEADS / KEY_HEADS) == 0u, GROUPED);
}

fn as_quad(four: array<f32, 4>) -> vec4f {
  return vec4f(four[0], four[1], four[2], four[3]);
}

fn softplus(x: f32) -> f32 {
  return max(x, 0.0) + log(1.0 + exp(-abs(x)));
}

// In a step, the convolution before this kernel is done here: see fusion/delta_net.py.
{% if taps is defined %}
{% include "delta_net/taps.wgsl" %}
{% else %}
fn convolved(way: Route, origin: u32, row: u32, quad: u32, stores: bool) -> vec4f { return qkv(origin + row, quad); }
{% endif %}

// Fills `queries`, `keys`, `values` and `factors`. LOADERS threads share a row's sums.
fn stage(way: Route, origin: u32, first_row: u32, count: u32, head: u32, first_quad: u32, thread: u32) {
  const OF_A_ROW = 2u * QUADS + COLUMN_QUADS; // q, k and v
  let step = thread / LOADERS;
  let loader = thread % LOADERS;
  let row = origin + first_row + min(step, count - 1u);
  let gates = transpose(mat4x4f(beta(row, head / 4u), alpha(row, head / 4u), alpha_bias(0u, head / 4u), rate(0u, head / 4u)))[head % 4u];
  let leads_keys = first_quad % (VALUE_SIZE / 4u) == 0u && is_first_of_key_head(head);
  for (var first = 0u; first < STEPS * OF_A_ROW; first += THREADS) {
    let at = (first + thread) / OF_A_ROW;
    let part = min((first + thread) % OF_A_ROW / QUADS, 2u);
    let quad = (first + thread) % OF_A_ROW - part * QUADS;
    let start = part * KEY_HEADS * QUADS + select(key_head_of(head) * QUADS, first_quad, part == 2u);
    let value = convolved(way, origin, first_row + min(at, count - 1u), start + quad, at < count && (part == 2u || leads_keys));
    if (at < count && part == 0u) { queries[at][quad / LANES][quad % LANES] = value; }
    if (at < count && part == 1u) { keys[at][quad / LANES][quad % LANES] = value; }
    if (at < count && part == 2u) { values[at * COLUMN_QUADS + quad] = value; }
  }
  workgroupBarrier();
  if (step < count) {
    var sums = vec3f();
    for (var quad = loader; quad < QUADS; quad += LOADERS) {
      let q = queries[step][quad / LANES][quad % LANES];
      let k = keys[step][quad / LANES][quad % LANES];
      sums += vec3f(dot(k, k), dot(q, q), dot(q, k));
    }
    products[step][loader] = sums;
  }
  workgroupBarrier();
  if (step < count && loader == 0u) {
    var sums = vec3f();
    for (var i = 0u; i < LOADERS; i++) { sums += products[step][i]; }
    factors[step] = Factors(
      exp(gates.w * softplus(gates.y + gates.z)),
      1.0 / (1.0 + exp(min(-gates.x, 80.0))),
      inverseSqrt(sums.x + {{ eps }}),
      inverseSqrt(sums.y + {{ eps }}) * {{ key_size ** -0.5 }},
      sums.z,
    );
  }
  workgroupBarrier();
}

@compute @workgroup_size(THREADS)
fn main(
  @builtin(workgroup_id) group: vec3u,
  @builtin(local_invocation_index) thread: u32,
) {
  let span = select(0u, group.z / VALUE_HEADS, SPANS > 1u);
  let way = route_of(span);
  if (SPANS > 1u && way.rows == 0u) { return; }
  let origin = first_row_of(span);
  let head = group.z - span * VALUE_HEADS;
  let column = thread / LANES;
  let lane = thread % LANES;
  let first_column = head * VALUE_SIZE + group.x * COLUMNS;
  let own = (first_column + column) * QUADS + lane;

  var s: array<vec4f, HELD>;
  if (way.source != NO_SLOT) {
    for (var i = 0u; i < HELD; i++) { // unroll
      s[i] = matrices(way.source, own + i * LANES);
    }
  }
  let own_keys = KEYS_IN_NOTE + key_head_of(head) * QUADS + lane;
  for (var row = 0u; row < way.replayed; row++) {
    let decay = matrices(way.source, note_at(row) + DECAYS_IN_NOTE + head);
    let change = matrices(way.source, note_at(row) + (first_column + column) / 4u)[column % 4u];
    for (var i = 0u; i < HELD; i++) { // unroll
      s[i] = fma(decay, s[i], change * matrices(way.source, note_at(row) + own_keys + i * LANES));
    }
  }

  for (var start = 0u; start < way.rows; start += STEPS) {
    let count = min(STEPS, way.rows - start);
    stage(way, origin, start, count, head, first_column / 4u, thread);

    for (var step = 0u; step < count; step++) {
      // Both products are taken with the old S, so that the lanes meet once and not twice.
      var ks = vec4f();
      var qs = vec4f();
      for (var i = 0u; i < HELD; i++) { // unroll
        ks += keys[step][i][lane] * s[i];
        qs += queries[step][i][lane] * s[i];
      }
      var seen = vec2f(dot(ks, vec4f(1.0)), dot(qs, vec4f(1.0)));
      let f = factors[step];
      let place = step * COLUMN_QUADS + column / 4u;
      let value = values[place][column % 4u];
      if (LANES > 1u) {
        parts[step % 2u][column][lane] = seen;
        workgroupBarrier();
        seen = parts[step % 2u][column][0];
        for (var other = 1u; other < LANES; other++) { seen += parts[step % 2u][column][other]; }
      }
      seen *= f.decay;
      let change = f.key_scale * f.beta * (value - f.key_scale * seen.x);
      if (lane == 0u) {
        outputs[place][column % 4u] = f.query_scale * (seen.y + f.overlap * change);
        if (DRAFTS) { changes[place][column % 4u] = change; }
      }
      for (var i = 0u; i < HELD; i++) { // unroll
        s[i] = fma(vec4f(f.decay), s[i], change * keys[step][i][lane]);
      }
      let slot = slot_after(way, start + step + 1u);
      if (slot != NO_SLOT) {
        for (var i = 0u; i < HELD; i++) { // unroll
          store_matrices(slot, own + i * LANES, s[i]);
        }
      }
      if (DRAFTS && start + step >= sure_rows(way) && group.x == 0u && column == 0u) {
        let note = note_at(start + step - sure_rows(way));
        if (lane == 0u) { store_matrices(way.last, note + DECAYS_IN_NOTE + head, vec4f(f.decay)); }
        if (is_first_of_key_head(head)) {
          for (var i = 0u; i < HELD; i++) { store_matrices(way.last, note + own_keys + i * LANES, keys[step][i][lane]); }
        }
      }
    }
    workgroupBarrier();

    for (var i = thread; i < count * COLUMN_QUADS; i += THREADS) {
      let row = start + i / COLUMN_QUADS;
      let quad = first_column / 4u + i % COLUMN_QUADS;
      store_y(origin + row, quad, as_quad(outputs[i]));
      if (DRAFTS && row >= sure_rows(way)) { store_matrices(way.last, note_at(row - sure_rows(way)) + quad, as_quad(changes[i])); }
    }
  }
}
