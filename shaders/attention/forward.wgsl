// y = softmax(scale · q·kᵀ) · v, with a running maximum in place of a table of scores.
// A workgroup takes `blocks` × 4 queries of one key head, and walks their keys a tile at a time.
// A vec4f holds one number for each query of a block. Grid z deals the tiles out, for merge.wgsl.
{% set quads = head_size // 4 %}
{% set sharing = q.width // k.width %}
{% set team = threads // blocks %}
{% set tile = 4 * team // lanes %}
{% set own_keys, own_quads = ceil_div(tile, team), ceil_div(quads, team) %}
{% set line = threads + blocks %}
{% from "attention/table.wgsl" import sequence_of %}
{% from "attention/scoring.wgsl" import capped, sink_weight %}
{% include "attention/span.wgsl" %}

const HIDDEN = vec4f(-1e30);
var<workgroup> parts: array<vec4f, {{ 4 * line }}>;
var<workgroup> per_thread: array<vec4f, {{ threads }}>;
var<workgroup> weights: array<vec4f, {{ tile * blocks }}>;

@compute @workgroup_size({{ threads }})
fn main(
  @builtin(workgroup_id) group: vec3u,
  @builtin(local_invocation_index) thread: u32,
) {
  {# Queries that may share a workgroup: those of one row, or all. #}
  {% set together = sharing if apart else q.rows * sharing %}
  {% set groups = ceil_div(together, 4 * blocks) %}
  let start = group.y / {{ groups }}u * {{ together }}u;
  let own = start + group.y % {{ groups }}u * {{ 4 * blocks }}u;
  let last = min(own + {{ 4 * blocks - 1 }}u, start + {{ together - 1 }}u);
  {% if apart or (ring == k.rows and pages is undefined) %}
  attend(group, thread, own, last);
  {% else %}
  // Each sequence has its own keys. Nearly always, there is only one in a workgroup.
  for (var first = own; first <= last;) {
    var row = last / {{ sharing }}u;
    while ({{ sequence_of(positions, "row") }} != {{ sequence_of(positions, "first / %du" % sharing) }}) { row--; }
    let end = min((row + 1u) * {{ sharing }}u - 1u, last);
    attend(group, thread, first, end);
    workgroupBarrier();
    first = end + 1u;
  }
  {% endif %}
}

// For queries of one sequence. A later row's keys neither start nor end earlier.
fn attend(group: vec3u, thread: u32, first_query: u32, last_query: u32) {
  let block = thread % {{ blocks }}u;
  let column = thread / {{ blocks }}u; // its place in the block's team
  let queries = min(first_query + 4u * block + vec4u(0u, 1u, 2u, 3u), vec4u(last_query));
  let rows = queries / {{ sharing }}u;
  let heads = group.x * {{ sharing }}u + queries % {{ sharing }}u;
  let key_start = group.x * {{ quads }}u;
  let firsts = vec4u(first_key(rows.x), first_key(rows.y), first_key(rows.z), first_key(rows.w));
  let lasts = vec4u(last_key(rows.x), last_key(rows.y), last_key(rows.z), last_key(rows.w));
  let first_row = first_query / {{ sharing }}u;
  let first = first_key(first_row) + group.z * {{ tile }}u;
  let last = last_key(last_query / {{ sharing }}u);
  if (first > last) { return; }

  var peak = HIDDEN;
  var total = vec4f();
  {% for i in range(own_quads) %}
  var mixed{{ i }} = mat4x4f(); // a quad of values for each query
  {% endfor %}
  for (var start = first; start <= last; start += {{ splits * tile }}u) {
    // Scores: `lanes` threads share four keys. Keys past the last repeat it, and are hidden below.
    let four_keys = min(start + column / {{ lanes }}u * 4u + vec4u(0u, 1u, 2u, 3u), vec4u(last));
    let cells = places_of(first_row, four_keys);
    var dots = mat4x4f();
    for (var turn = 0u; turn < {{ ceil_div(quads, lanes) }}u; turn++) {
      let quad = turn * {{ lanes }}u + column % {{ lanes }}u;
      {% if quads % lanes %}
      if (quad >= {{ quads }}u) { break; }
      {% endif %}
      let at = heads * {{ quads }}u + quad;
      let four_q = transpose(mat4x4f(q(rows.x, at.x), q(rows.y, at.y), q(rows.z, at.z), q(rows.w, at.w)));
      {% for j in range(4) %}
      let key{{ j }} = k(cells[{{ j }}], key_start + quad);
      {% for d in range(4) %}
      dots[{{ j }}] = fma(four_q[{{ d }}], vec4f(key{{ j }}[{{ d }}]), dots[{{ j }}]);
      {% endfor %}
      {% endfor %}
    }
    {% for j in range(4) %}
    parts[{{ j * line }}u + thread] = dots[{{ j }}];
    {% endfor %}
    workgroupBarrier();

    // Softmax: the keys are dealt out to the team.
    var own_peak = peak;
    {% for i in range(own_keys) %}
    let key{{ i }} = {{ i * team }}u + column;
    let seen{{ i }} = (vec4u(start + key{{ i }}) >= firsts) & (vec4u(start + key{{ i }}) <= lasts) & vec4(key{{ i }} < {{ tile }}u);
    var score{{ i }} = vec4f();
    if (key{{ i }} < {{ tile }}u) {
      let at = key{{ i }} % 4u * {{ line }}u + key{{ i }} / 4u * {{ lanes * blocks }}u + block;
      for (var lane = 0u; lane < {{ lanes }}u; lane++) { score{{ i }} += parts[at + lane * {{ blocks }}u]; }
    }
    score{{ i }} = select(HIDDEN, {{ capped("score%d * %s" % (i, scale), cap) }}, seen{{ i }});
    own_peak = max(own_peak, score{{ i }});
    {% endfor %}
    per_thread[thread] = own_peak;
    workgroupBarrier();
    let old_peak = peak;
    for (var other = 0u; other < {{ [team, tile] | min }}u; other++) { peak = max(peak, per_thread[other * {{ blocks }}u + block]); }
    let fade = exp(old_peak - peak);
    total *= fade;
    {% for i in range(own_keys) %}
    let weight{{ i }} = select(vec4f(), exp(score{{ i }} - peak), seen{{ i }});
    total += weight{{ i }};
    if (key{{ i }} < {{ tile }}u) { weights[key{{ i }} * {{ blocks }}u + block] = weight{{ i }}; }
    {% endfor %}
    workgroupBarrier();

    // Values: the quads of the head are dealt out to the team.
    {% for i in range(own_quads) %}
    mixed{{ i }} = mat4x4f({% for j in range(4) %}mixed{{ i }}[{{ j }}] * fade[{{ j }}], {% endfor %});
    {% endfor %}
    for (var first_j = 0u; first_j < {{ tile }}u; first_j += {{ unrolled }}u) {
      if (column >= {{ quads }}u || start + first_j > last) { break; }
      {% for j in range(unrolled) %}
      let cell{{ j }} = place_of(first_row, min(start + first_j + {{ j }}u, last));
      {% for i in range(own_quads) %}
      let value{{ j }}_{{ i }} = v(cell{{ j }}, key_start + min({{ i * team }}u + column, {{ quads - 1 }}u));
      {% endfor %}
      {% endfor %}
      {% for j in range(unrolled) %}
      let shares{{ j }} = weights[(first_j + {{ j }}u) * {{ blocks }}u + block];
      {% for i in range(own_quads) %}
      mixed{{ i }} = add_shares(mixed{{ i }}, shares{{ j }}, value{{ j }}_{{ i }});
      {% endfor %}
      {% endfor %}
    }
  }

  per_thread[thread] = total;
  workgroupBarrier();
  total = vec4f();
  for (var other = 0u; other < {{ [team, tile] | min }}u; other++) { total += per_thread[other * {{ blocks }}u + block]; }
  {% for j in range(4) %}
  if (first_query + 4u * block + {{ j }}u <= last_query) {
    let place = heads[{{ j }}] * {{ splits }}u + group.z;
    {% if sinks is defined %}
    if (group.z == 0u) { total[{{ j }}] += {{ sink_weight("heads[%d]" % j, "peak[%d]" % j) }}; }
    {% endif %}
    {% for i in range(own_quads) %}
    if ({{ i * team }}u + column < {{ quads }}u) {
      store_y(rows[{{ j }}], place * {{ quads }}u + {{ i * team }}u + column, mixed{{ i }}[{{ j }}] / max(total[{{ j }}], 1e-30));
    }
    {% endfor %}
    if (column == 0u) { store_softmax(rows[{{ j }}], place, vec4f(peak[{{ j }}], total[{{ j }}], 0.0, 0.0)); }
  }
  {% endfor %}
}

fn add_shares(sums: mat4x4f, shares: vec4f, value: vec4f) -> mat4x4f {
  return mat4x4f({% for j in range(4) %}fma(shares.{{ "xyzw"[j] * 4 }}, value, sums[{{ j }}]), {% endfor %});
}
