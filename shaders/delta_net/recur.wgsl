// The gated delta rule, a row at a time:  S *= decay;  S += k (beta (v − kS))ᵀ;  y = qS.
// The columns of a head's S are independent. A workgroup takes `columns` of them, and `lanes`
// threads hold each in registers. q, k and v come through workgroup memory, `steps` rows at a time.
{% include "delta_net/route.wgsl" %}
{% set threads, quads = columns * lanes, key_size // 4 %}
{% set held = quads // lanes %}
{% set loaders = [threads // steps, quads] | min %}
{% set value_quads = steps * columns // 4 %}
const_assert {{ quads }} % {{ lanes }} == 0 && {{ value_size }} % {{ columns }} == 0 && {{ columns }} % 4 == 0;

// q and k are staged as they come. Their L2 norms scale the dot products instead.
struct Factors {
  decay: f32,
  beta: f32,
  key_scale: f32,
  query_scale: f32,
  overlap: f32, // q · k
}

var<workgroup> queries: array<array<array<vec4f, {{ lanes }}>, {{ held }}>, {{ steps }}>;
var<workgroup> keys: array<array<array<vec4f, {{ lanes }}>, {{ held }}>, {{ steps }}>;
var<workgroup> values: array<vec4f, {{ value_quads }}>;
var<workgroup> products: array<array<vec3f, {{ loaders }}>, {{ steps }}>;
var<workgroup> factors: array<Factors, {{ steps }}>;
var<workgroup> outputs: array<array<f32, 4>, {{ value_quads }}>;
{% if drafts %}
var<workgroup> changes: array<array<f32, 4>, {{ value_quads }}>;
{% endif %}
{% if lanes > 1 %}
// Rows take turns with the two halves, so that each needs only one barrier.
var<workgroup> parts: array<array<array<vec2f, {{ lanes }}>, {{ columns }}>, 2>;
{% endif %}

// After its state, a slot has a note for each drafted row: each column's change, k, and the decays.
const KEYS_IN_NOTE = {{ value_heads * value_size // 4 }}u;
const DECAYS_IN_NOTE = KEYS_IN_NOTE + {{ key_heads * quads }}u;

fn note_at(drafted_row: u32) -> u32 {
  return {{ value_heads * value_size * quads }}u + drafted_row * (DECAYS_IN_NOTE + {{ value_heads }}u);
}

fn key_head_of(head: u32) -> u32 {
  return head {{ "/ %du" % (value_heads // key_heads) if grouped else "%% %du" % key_heads }};
}

fn is_first_of_key_head(head: u32) -> bool {
  return {{ "head %% %du == 0u" % (value_heads // key_heads) if grouped else "head < %du" % key_heads }};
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

// Fills `queries`, `keys`, `values` and `factors`. `loaders` threads share a row.
fn stage(way: Route, origin: u32, first_row: u32, count: u32, head: u32, first_quad: u32, thread: u32) {
  let leads_keys = first_quad % {{ value_size // 4 }}u == 0u && is_first_of_key_head(head);
  let step = thread / {{ loaders }}u;
  let loader = thread % {{ loaders }}u;
  var gates = vec4f();
  if (step < count) {
    let row = origin + first_row + step;
    let at = head / 4u;
    let gate_quads = mat4x4f(beta(row, at), alpha(row, at), alpha_bias(0u, at), rate(0u, at));
    gates = transpose(gate_quads)[head % 4u];
    let start = key_head_of(head) * {{ quads }}u;
    var sums = vec3f();
    {% for first in range(0, quads, loaders) %}
    {{ "if (loader < %du) " % (quads - first) if first + loaders > quads else "" }}{
      let quad = loader + {{ first }}u;
      let q = convolved(way, origin, first_row + step, start + quad, leads_keys);
      let k = convolved(way, origin, first_row + step, {{ key_heads * quads }}u + start + quad, leads_keys);
      queries[step][quad / {{ lanes }}u][quad % {{ lanes }}u] = q;
      keys[step][quad / {{ lanes }}u][quad % {{ lanes }}u] = k;
      sums += vec3f(dot(k, k), dot(q, q), dot(q, k));
    }
    {% endfor %}
    products[step][loader] = sums;
  }
  // The last threads take v, as the first are busy with q and k.
  for (var i = {{ threads - 1 }}u - thread; i < count * {{ columns // 4 }}u; i += {{ threads }}u) {
    let quad = {{ 2 * key_heads * quads }}u + first_quad + i % {{ columns // 4 }}u;
    values[i] = convolved(way, origin, first_row + i / {{ columns // 4 }}u, quad, true);
  }
  workgroupBarrier();
  if (step < count && loader == 0u) {
    var sums = vec3f();
    {% for i in range(loaders) %}
    sums += products[step][{{ i }}];
    {% endfor %}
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

@compute @workgroup_size({{ threads }})
fn main(
  @builtin(workgroup_id) group: vec3u,
  @builtin(local_invocation_index) thread: u32,
) {
  let span = {{ "group.z / %du" % value_heads if spans > 1 else "0u" }};
  let way = route_of(span);
  {% if spans > 1 %}
  if (way.rows == 0u) { return; }
  {% endif %}
  let origin = first_row_of(span);
  let head = group.z - span * {{ value_heads }}u;
  let column = thread / {{ lanes }}u;
  let lane = thread % {{ lanes }}u;
  let first_column = head * {{ value_size }}u + group.x * {{ columns }}u;
  let own = (first_column + column) * {{ quads }}u + lane;

  {% for i in range(held) %}
  var s{{ i }} = vec4f();
  {% endfor %}
  if (way.source != NO_SLOT) {
    {% for i in range(held) %}
    s{{ i }} = matrices(way.source, own + {{ i * lanes }}u);
    {% endfor %}
  }
  let own_keys = KEYS_IN_NOTE + key_head_of(head) * {{ quads }}u + lane;
  for (var row = 0u; row < way.replayed; row++) {
    let decay = matrices(way.source, note_at(row) + DECAYS_IN_NOTE + head);
    let change = matrices(way.source, note_at(row) + (first_column + column) / 4u)[column % 4u];
    {% for i in range(held) %}
    s{{ i }} = fma(decay, s{{ i }}, change * matrices(way.source, note_at(row) + own_keys + {{ i * lanes }}u));
    {% endfor %}
  }

  for (var start = 0u; start < way.rows; start += {{ steps }}u) {
    let count = min({{ steps }}u, way.rows - start);
    stage(way, origin, start, count, head, first_column / 4u, thread);

    for (var step = 0u; step < count; step++) {
      // Both products are taken with the old S, so that the lanes meet once and not twice.
      var ks = vec4f();
      var qs = vec4f();
      {% for i in range(held) %}
      ks += keys[step][{{ i }}][lane] * s{{ i }};
      qs += queries[step][{{ i }}][lane] * s{{ i }};
      {% endfor %}
      var seen = vec2f(dot(ks, vec4f(1.0)), dot(qs, vec4f(1.0)));
      let f = factors[step];
      let place = step * {{ columns // 4 }}u + column / 4u;
      let value = values[place][column % 4u];
      {% if lanes > 1 %}
      parts[step % 2u][column][lane] = seen;
      workgroupBarrier();
      seen = parts[step % 2u][column][0];
      {% for other in range(1, lanes) %}
      seen += parts[step % 2u][column][{{ other }}];
      {% endfor %}
      {% endif %}
      seen *= f.decay;
      let change = f.key_scale * f.beta * (value - f.key_scale * seen.x);
      if (lane == 0u) {
        outputs[place][column % 4u] = f.query_scale * (seen.y + f.overlap * change);
        {{ "changes[place][column % 4u] = change;" if drafts }}
      }
      {% for i in range(held) %}
      s{{ i }} = fma(vec4f(f.decay), s{{ i }}, change * keys[step][{{ i }}][lane]);
      {% endfor %}
      let slot = slot_after(way, start + step + 1u);
      if (slot != NO_SLOT) {
        {% for i in range(held) %}
        store_matrices(slot, own + {{ i * lanes }}u, s{{ i }});
        {% endfor %}
      }
      {% if drafts %}
      if (start + step >= sure_rows(way) && group.x == 0u && column == 0u) {
        let note = note_at(start + step - sure_rows(way));
        if (lane == 0u) { store_matrices(way.last, note + DECAYS_IN_NOTE + head, vec4f(f.decay)); }
        if (is_first_of_key_head(head)) {
          for (var i = 0u; i < {{ held }}u; i++) { store_matrices(way.last, note + own_keys + i * {{ lanes }}u, keys[step][i][lane]); }
        }
      }
      {% endif %}
    }
    workgroupBarrier();

    for (var i = thread; i < count * {{ columns // 4 }}u; i += {{ threads }}u) {
      let row = start + i / {{ columns // 4 }}u;
      let quad = first_column / 4u + i % {{ columns // 4 }}u;
      store_y(origin + row, quad, as_quad(outputs[i]));
      {% if drafts %}
      if (row >= sure_rows(way)) { store_matrices(way.last, note_at(row - sure_rows(way)) + quad, as_quad(changes[i])); }
      {% endif %}
    }
  }
}
