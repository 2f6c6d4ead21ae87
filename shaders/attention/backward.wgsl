// The gradients of forward.wgsl. With p recomputed and ds = scale · p (dy·v − dy·y):
//   dq = Σ ds k,  dk = Σ ds q,  dv = Σ p dy.
// A workgroup owns four queries (for dq) or four keys (for dk and dv), and walks the other side a
// tile at a time, one thread each. So every sum has one owner, and a fixed order.
{% from "attention/scoring.wgsl" import capped %}
{% set quads = head_size // 4 %}
{% set sharing = q.width // k.width %}
{% set slices = threads // quads %}
{% set for_keys = dk is defined %}
{# The four tensors as (first of the score, first of dy·v) for the owned side and for the other. #}
{% set own, other = (("k", "v"), ("q", "dy")) if for_keys else (("q", "dy"), ("k", "v")) %}
{% set own_sharing, other_sharing = (1, sharing) if for_keys else (sharing, 1) %}
{# Each result, the factors that weigh its terms, and the tensor that its terms come from. #}
{% set results = [("dk", "slopes", "q"), ("dv", "shares", "dy")] if for_keys else [("y", "slopes", "k")] %}

var<workgroup> slopes: array<vec4f, {{ threads }}>; // ds
var<workgroup> shares: array<vec4f, {{ threads }}>; // p

fn first_seen(row: u32) -> u32 {
  return row - {{ "min(positions[row], %du)" % (window - 1) if window else "positions[row]" }};
}

@compute @workgroup_size({{ threads }})
fn main(
  @builtin(workgroup_id) group: vec3u,
  @builtin(local_invocation_index) thread: u32,
) {
  let owned = min(4u * group.y + vec4u(0u, 1u, 2u, 3u), vec4u({{ q.rows * own_sharing - 1 }}u));
  let rows = owned / {{ own_sharing }}u;
  let heads = group.x * {{ own_sharing }}u + owned % {{ own_sharing }}u;
{% if for_keys %}
  // The last key's queries go furthest: to the end of its window or of its sequence.
  let reach = {{ longest }}u - positions[rows.w];
  let first = rows.x * {{ sharing }}u;
  let end = min(rows.w + {{ "min(reach, %du)" % window if window else "reach" }}, {{ q.rows }}u) * {{ sharing }}u;
{% else %}
  let firsts = vec4u(first_seen(rows.x), first_seen(rows.y), first_seen(rows.z), first_seen(rows.w));
  let row_terms = transpose(mat4x4f(terms(rows.x, heads.x), terms(rows.y, heads.y), terms(rows.z, heads.z), terms(rows.w, heads.w)));
  let first = firsts.x;
  let end = rows.w + 1u;
{% endif %}

  {% for name, _, _ in results %}
  var {{ name }}_sums = mat4x4f();
  {% endfor %}
  for (var start = first; start < end; start += {{ threads }}u) {
    if (start + thread < end) {
      let row = (start + thread) / {{ other_sharing }}u;
      let head = group.x * {{ other_sharing }}u + (start + thread) % {{ other_sharing }}u;
      var dots0 = vec4f(); // q·k
      var dots1 = vec4f(); // dy·v
      for (var quad = 0u; quad < {{ quads }}u; quad++) {
        let at = heads * {{ quads }}u + quad;
        {% for i in range(2) %}
        {% set x = own[i] %}
        dots{{ i }} += {{ other[i] }}(row, head * {{ quads }}u + quad)
          * mat4x4f({{ x }}(rows.x, at.x), {{ x }}(rows.y, at.y), {{ x }}(rows.z, at.z), {{ x }}(rows.w, at.w));
        {% endfor %}
      }
      {% if for_keys %}
      let seen = (rows <= vec4u(row)) & (rows >= vec4u(first_seen(row)));
      let row_terms = terms(row, head);
      {% else %}
      let seen = (vec4u(row) <= rows) & (vec4u(row) >= firsts);
      {% endif %}
      {% set score = capped("dots0 * %s" % scale, cap) %}
      let share = select(vec4f(), exp(min({{ score }} - row_terms[0], vec4f(1.0))), seen);
      shares[thread] = share;
      slopes[thread] = select(vec4f(), {{ scale }} * share * (dots1 - row_terms[1]), seen);
      {% if cap %}
      let tanh_of_score = {{ score }} / {{ cap }};
      slopes[thread] *= 1.0 - tanh_of_score * tanh_of_score;
      {% endif %}
    }
    workgroupBarrier();

    // One thread a quad, and as many of the tile at once as there are threads for.
    let count = select(0u, min({{ threads }}u, end - start), thread < {{ slices * quads }}u);
    for (var j = thread / {{ quads }}u; j < count; j += {{ slices }}u) {
      let row = (start + j) / {{ other_sharing }}u;
      let head = group.x * {{ other_sharing }}u + (start + j) % {{ other_sharing }}u;
      {% for name, factors, source in results %}
      let {{ name }}_term = {{ source }}(row, head * {{ quads }}u + thread % {{ quads }}u);
      let {{ name }}_factors = {{ factors }}[j];
      {% for i in range(4) %}
      {{ name }}_sums[{{ i }}] += {{ name }}_factors[{{ i }}] * {{ name }}_term;
      {% endfor %}
      {% endfor %}
    }
    workgroupBarrier();
  }

  for (var i = 0u; i < 4u; i++) {
    {% for name, factors, _ in results %}
    {{ factors }}[thread] = {{ name }}_sums[0];
    {{ name }}_sums = mat4x4f({{ name }}_sums[1], {{ name }}_sums[2], {{ name }}_sums[3], vec4f());
    {% endfor %}
    workgroupBarrier();
    if (thread < {{ quads }}u && 4u * group.y + i < {{ q.rows * own_sharing }}u) {
      {% for name, factors, _ in results %}
      var {{ name }}_sum = vec4f();
      for (var slice = 0u; slice < {{ slices }}u; slice++) { {{ name }}_sum += {{ factors }}[slice * {{ quads }}u + thread]; }
      store_{{ name }}(rows[i], heads[i] * {{ quads }}u + thread, {{ name }}_sum);
      {% endfor %}
    }
    workgroupBarrier();
  }
}
