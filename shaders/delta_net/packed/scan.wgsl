// The gated delta rule and its gradients, as four walks over a head's rows. S is [key, value], and
// D is its gradient:
//
//   forwards   S *= decay;  miss = v − kS;  S += k (beta miss)ᵀ;  y = qS
//   backwards  D += q dyᵀ;  dv = beta kD;   D −= k dvᵀ;           D *= decay
//
// The columns of S are independent, so a walk BY_COLUMNS gives y and miss, and one back gives dv.
// Once those are known, so are its rows: two more walks give dq = S dy and dk = D beta miss − S dv,
// with each matrix as it is at that place above. So no state is ever stored.
//
// A team of LANES threads holds four of those columns or rows, here called lines. A workgroup
// takes the sequences that its walk enters within one TILE of rows.
const BY_COLUMNS = {{ by_columns | lower }};
const BACKWARDS = {{ backwards | lower }};
const GROUPED = {{ grouped | lower }}; // whether the value heads of one key head are neighbours
const ROWS = {{ gates.rows }}u;
const TILE = {{ tile }}u;
const KEY_HEADS = {{ key_heads }}u;
const VALUE_HEADS = {{ value_heads }}u;
const KEY_QUADS = {{ key_size // 4 }}u;
const VALUE_QUADS = {{ value_size // 4 }}u;
const LANES = {{ lanes }}u;
const TEAMS = {{ teams }}u;
const HELD = {{ (key_size if by_columns else value_size) // 4 }}u / LANES;
{% import "common/team.wgsl" as team %}
{% include "delta_net/packed/gate.wgsl" %}
{{ team.reduction("team_sum", "sum", teams * lanes, lanes) }}

alias Part = array<vec4f, HELD>; // a thread's part of a vector as long as a line
var<private> lines: array<mat4x4f, HELD>;

{% for tensor in (["qk"] if by_columns else ["misses", "dy", "dv"]) %}
fn part_of_{{ tensor }}(row: u32, first: u32) -> Part {
  var part: Part;
  for (var i = 0u; i < HELD; i++) { part[i] = {{ tensor }}(row, first + i * LANES); } // unroll
  return part;
}
{% endfor %}

fn times(vector: Part, thread: u32) -> vec4f {
  var sum = vec4f();
  for (var i = 0u; i < HELD; i++) { sum += lines[i] * vector[i]; } // unroll
  return team_sum(sum, thread);
}

fn add(vector: Part, amounts: vec4f) {
  for (var i = 0u; i < HELD; i++) { lines[i] += mat4x4f(amounts * vector[i].x, amounts * vector[i].y, amounts * vector[i].z, amounts * vector[i].w); } // unroll
}

fn scale(factor: f32) {
  for (var i = 0u; i < HELD; i++) { lines[i] *= factor; } // unroll
}

// Whether the walk enters a sequence at this step, or is over.
fn enters(step: u32) -> bool {
  return step == 0u || step == ROWS || gate_of(select(step, ROWS - step, BACKWARDS), 0u).starts;
}

@compute @workgroup_size(TEAMS * LANES)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let head = group.z;
  let lane = thread % LANES;
  let own = group.x * TEAMS + thread / LANES;
  let q_start = select(head % KEY_HEADS, head / (VALUE_HEADS / KEY_HEADS), GROUPED) * KEY_QUADS;
  let k_start = q_start + KEY_HEADS * KEY_QUADS;
  let v_start = head * VALUE_QUADS;
  let out = head * select(KEY_QUADS, VALUE_QUADS, BY_COLUMNS) + own;
  const Q_SCALE = {{ key_size ** -0.5 }};

  var step = group.y * TILE;
  let end = min(step + TILE, ROWS);
  while (step < end && !enters(step)) { step++; }
  if (step == end) { return; }
  for (; step < end || !enters(step); step++) {
    let row = select(step, ROWS - 1u - step, BACKWARDS);
    let gate = gate_of(row, head);
    // All loads come before the first barrier, so that a row waits for memory only once.
    {% if by_columns %}
    let q = part_of_qk(row, q_start + lane);
    let k = part_of_qk(row, k_start + lane);
    {% else %}
    let k = qk(row, k_start + own);
    let miss = part_of_misses(row, v_start + lane);
    let dy_part = part_of_dy(row, v_start + lane);
    let dv_part = part_of_dv(row, v_start + lane);
    {% endif %}

    {% if by_columns and not backwards %}
    let value = v(row, out);
    scale(gate.decay);
    let miss = value - times(k, thread);
    add(k, gate.beta * miss);
    let result = Q_SCALE * times(q, thread);
    if (lane == 0u) { store_misses(row, out, miss); }
    {% elif by_columns %}
    add(q, Q_SCALE * dy(row, out));
    let result = gate.beta * times(k, thread); // dv
    add(k, -result);
    scale(gate.decay);
    {% elif not backwards %}
    scale(gate.decay);
    let recalled = times(dv_part, thread);
    add(miss, gate.beta * k);
    let result = Q_SCALE * times(dy_part, thread); // dq
    if (lane == 0u) { store_s_dv(row, out, recalled); }
    {% else %}
    let recalled = s_dv(row, out);
    add(dy_part, Q_SCALE * qk(row, q_start + own));
    let result = gate.beta * times(miss, thread) - recalled; // dk
    add(dv_part, -k);
    scale(gate.decay);
    {% endif %}
    if (lane == 0u) { store_y(row, out, result); }
  }
}
