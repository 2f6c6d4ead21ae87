// The gated delta rule and its gradients, as four walks over a head's rows. S is [key, value], and
// D is its gradient:
//
//   forwards   S *= decay;  miss = v − kS;  S += k (beta miss)ᵀ;  y = qS
//   backwards  D += q dyᵀ;  dv = beta kD;   D −= k dvᵀ;           D *= decay
//
// The columns of S are independent, so a walk `by_columns` gives y and miss, and one back gives dv.
// Once those are known, so are its rows: two more walks give dq = S dy and dk = D beta miss − S dv,
// with each matrix as it is at that place above. So no state is ever stored.
//
// A team of `lanes` threads holds four of those columns or rows, here called lines. A workgroup
// takes the sequences that its walk enters within one `tile` of rows.
{% import "common/team.wgsl" as team %}
{% include "delta_net/packed/gate.wgsl" %}
{% set rows, key_quads, value_quads = gates.rows, key_size // 4, value_size // 4 %}
{% set held = (key_quads if by_columns else value_quads) // lanes %}
{{ team.reduction("team_sum", "sum", teams * lanes, lanes) }}

alias Part = array<vec4f, {{ held }}>; // a thread's part of a vector as long as a line
var<private> lines: array<mat4x4f, {{ held }}>;

{% macro part(tensor, start) -%}
Part({% for i in range(held) %}{{ tensor }}(row, {{ start }} + lane + {{ i * lanes }}u), {% endfor %})
{%- endmacro %}

fn times(vector: Part, thread: u32) -> vec4f {
  var sum = vec4f();
  {% for i in range(held) %}
  sum += lines[{{ i }}] * vector[{{ i }}];
  {% endfor %}
  return team_sum(sum, thread);
}

fn add(vector: Part, amounts: vec4f) {
  {% for i in range(held) %}
  lines[{{ i }}] += mat4x4f({% for each in "xyzw" %}amounts * vector[{{ i }}].{{ each }}, {% endfor %});
  {% endfor %}
}

fn scale(factor: f32) {
  {% for i in range(held) %}
  lines[{{ i }}] *= factor;
  {% endfor %}
}

// Whether the walk enters a sequence at this step, or is over.
fn enters(step: u32) -> bool {
  return step == 0u || step == {{ rows }}u || gate_of({{ "%du - " % rows if backwards }}step, 0u).starts;
}

@compute @workgroup_size({{ teams * lanes }})
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let head = group.z;
  let lane = thread % {{ lanes }}u;
  let own = group.x * {{ teams }}u + thread / {{ lanes }}u;
  let q_start = head {{ "/ %du" % (value_heads // key_heads) if grouped else "%% %du" % key_heads }} * {{ key_quads }}u;
  let k_start = q_start + {{ key_heads * key_quads }}u;
  let v_start = head * {{ value_quads }}u;
  let out = head * {{ value_quads if by_columns else key_quads }}u + own;
  const Q_SCALE = {{ key_size ** -0.5 }};

  var step = group.y * {{ tile }}u;
  let end = min(step + {{ tile }}u, {{ rows }}u);
  while (step < end && !enters(step)) { step++; }
  if (step == end) { return; }
  for (; step < end || !enters(step); step++) {
    let row = {{ "%du - " % (rows - 1) if backwards }}step;
    let gate = gate_of(row, head);
    // All loads come before the first barrier, so that a row waits for memory only once.
    {% if by_columns %}
    let q = {{ part("qk", "q_start") }};
    let k = {{ part("qk", "k_start") }};
    {% else %}
    let k = qk(row, k_start + own);
    let miss = {{ part("misses", "v_start") }};
    let dy_part = {{ part("dy", "v_start") }};
    let dv_part = {{ part("dv", "v_start") }};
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
