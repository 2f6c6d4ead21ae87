// Attention of many rows over a paged cache, as two tiled products. A workgroup takes 32 rows of one
// head, and their keys a tile at a time. A vec4f holds one number for each row of a block: rows b,
// b + 8, b + 16 and b + 24. Scores: a thread takes a block and `keys` keys, staged `depth` quads
// at a time. Values: a thread takes some blocks and some quads of the head.
{% from "common/team.wgsl" import numbering %}
{% set threads, quads, tile, line = 256, head_size // 4, 32 * keys, depth + 1 %}
{% set across = [quads, 64] | min %}
{% set own_quads, own_blocks = quads // across, 8 * across // threads %}
{% set turns = tile * depth // threads %}
{% from "attention/scoring.wgsl" import capped, sink_weight %}
{% include "attention/span.wgsl" %}
{{ numbering(0) }}
{% include "attention/by_sequence.wgsl" %}

const HIDDEN = vec4f(-1e30);
var<workgroup> staged_q: array<vec4f, {{ 32 * line }}>;
var<workgroup> staged: array<vec4f, {{ tile * [line, 8] | max }}>; // keys, and then their weights
var<workgroup> per_thread: array<vec4f, {{ threads }}>;
var<workgroup> per_block: array<vec4f, 8>;

{% macro fetch(first_quad) %}
    next_q = q(q_row, group.x * {{ quads }}u + {{ first_quad }} + thread % {{ depth }}u);
    {% for i in range(turns) %}
    next_k{{ i }} = k(place{{ i }}, key_start + {{ first_quad }} + thread % {{ depth }}u);
    {% endfor %}
{% endmacro %}

fn attend(group: vec3u, ids: Ids, first_row: u32, last_row: u32) {
  let thread = thread_of(ids);
  let block = thread % 8u;
  let key_of_thread = thread / 32u * {{ 4 * keys }}u + thread / 8u % 4u; // and each fourth after it
  let first_block = thread / {{ across }}u * {{ own_blocks }}u;
  let own_quad = thread % {{ across }}u;
  let q_row = 32u * group.y + thread / {{ depth }}u % 32u;
  let key_start = group.x / {{ q.width // k.width }}u * {{ quads }}u;
  let rows = clamp(32u * group.y + block + vec4u(0u, 8u, 16u, 24u), vec4u(first_row), vec4u(last_row));
  let firsts = vec4u(first_key(rows.x), first_key(rows.y), first_key(rows.z), first_key(rows.w));
  let lasts = vec4u(last_key(rows.x), last_key(rows.y), last_key(rows.z), last_key(rows.w));
  let last = last_key(last_row);

  var peak = HIDDEN;
  var total = vec4f();
  {% for b in range(own_blocks) %}
  {% for i in range(own_quads) %}
  var mixed{{ b }}_{{ i }} = mat4x4f(); // a quad of values for each row
  {% endfor %}
  {% endfor %}
  for (var start = first_key(first_row) / {{ ring }}u * {{ ring }}u; start <= last; start += {{ tile }}u) {
    {% for i in range(turns) %}
    let place{{ i }} = place_of(first_row, min(start + {{ i * threads // depth }}u + thread / {{ depth }}u, last));
    var next_k{{ i }}: vec4f;
    {% endfor %}
    var next_q: vec4f;
{{ fetch("0u") }}
    {% for j in range(keys) %}
    var score{{ j }} = vec4f();
    {% endfor %}
    for (var first_quad = 0u; first_quad < {{ quads }}u; first_quad += {{ depth }}u) {
      let own = thread / {{ depth }}u * {{ line }}u + thread % {{ depth }}u;
      if (thread < {{ 32 * depth }}u) { staged_q[own] = next_q; }
      {% for i in range(turns) %}
      staged[{{ i * threads // depth * line }}u + own] = next_k{{ i }};
      {% endfor %}
      workgroupBarrier();
{{ fetch("(first_quad + %du) %% %du" % (depth, quads)) }}
      if (start + key_of_thread <= last) {
        {% for quad in range(depth) %}
        let four_q{{ quad }} = transpose(mat4x4f({% for r in range(4) %}staged_q[block * {{ line }}u + {{ 8 * r * line + quad }}u], {% endfor %}));
        {% for j in range(keys) %}
        score{{ j }} = add_products(score{{ j }}, four_q{{ quad }}, staged[key_of_thread * {{ line }}u + {{ 4 * j * line + quad }}u]);
        {% endfor %}
        {% endfor %}
      }
      workgroupBarrier();
    }

    let old_peak = peak;
    {% for j in range(keys) %}
    let key{{ j }} = vec4u(start + key_of_thread + {{ 4 * j }}u);
    let seen{{ j }} = (key{{ j }} >= firsts) & (key{{ j }} <= lasts);
    score{{ j }} = select(HIDDEN, {{ capped("score%d * %s" % (j, scale), cap) }}, seen{{ j }});
    peak = max(peak, score{{ j }});
    {% endfor %}
    per_thread[thread] = peak;
    workgroupBarrier();
    for (var other = block; other < {{ threads }}u; other += 8u) { peak = max(peak, per_thread[other]); }
    let fade = exp(old_peak - peak);
    total *= fade;
    if (thread < 8u) { per_block[block] = fade; }
    {% for j in range(keys) %}
    let weight{{ j }} = select(vec4f(), exp(score{{ j }} - peak), seen{{ j }});
    total += weight{{ j }};
    staged[(key_of_thread + {{ 4 * j }}u) * 8u + block] = weight{{ j }};
    {% endfor %}
    workgroupBarrier();

    {% for b in range(own_blocks) %}
    {% for i in range(own_quads) %}
    mixed{{ b }}_{{ i }} = mat4x4f({% for r in range(4) %}mixed{{ b }}_{{ i }}[{{ r }}] * per_block[first_block + {{ b }}u][{{ r }}], {% endfor %});
    {% endfor %}
    {% endfor %}
    for (var first_j = 0u; first_j < {{ tile }}u && start + first_j <= last; first_j += {{ unrolled }}u) {
      let first_place = place_of(first_row, start + first_j);
      {% for j in range(unrolled) %}
      {% for i in range(own_quads) %}
      let value{{ j }}_{{ i }} = v(first_place + min({{ j }}u, last - start - first_j), key_start + {{ i * across }}u + own_quad);
      {% endfor %}
      {% endfor %}
      {% for j in range(unrolled) %}
      {% for b in range(own_blocks) %}
      let shares{{ j }}_{{ b }} = staged[first_j * 8u + first_block + {{ 8 * j + b }}u];
      {% for i in range(own_quads) %}
      mixed{{ b }}_{{ i }} = add_shares(mixed{{ b }}_{{ i }}, shares{{ j }}_{{ b }}, value{{ j }}_{{ i }});
      {% endfor %}
      {% endfor %}
      {% endfor %}
    }
    workgroupBarrier();
  }

  {% if sinks is defined %}
  if (thread < 8u) { total += vec4f({% for r in range(4) %}{{ sink_weight("group.x", "peak[%d]" % r) }}, {% endfor %}); }
  {% endif %}
  per_thread[thread] = total;
  workgroupBarrier();
  {% for b in range(own_blocks) %}
  total = vec4f();
  for (var other = first_block + {{ b }}u; other < {{ threads }}u; other += 8u) { total += per_thread[other]; }
  {% for r in range(4) %}
  let row{{ b }}_{{ r }} = 32u * group.y + first_block + {{ b + 8 * r }}u;
  if (first_row <= row{{ b }}_{{ r }} && row{{ b }}_{{ r }} <= last_row) {
    {% for i in range(own_quads) %}
    store_y(row{{ b }}_{{ r }}, group.x * {{ quads }}u + {{ i * across }}u + own_quad, mixed{{ b }}_{{ i }}[{{ r }}] / total[{{ r }}]);
    {% endfor %}
  }
  {% endfor %}
  {% endfor %}
}

fn add_products(sums: vec4f, four_q: mat4x4f, key: vec4f) -> vec4f {
  return fma(four_q[3], key.wwww, fma(four_q[2], key.zzzz, fma(four_q[1], key.yyyy, fma(four_q[0], key.xxxx, sums))));
}

fn add_shares(sums: mat4x4f, shares: vec4f, value: vec4f) -> mat4x4f {
  return mat4x4f({% for r in range(4) %}fma(shares.{{ "xyzw"[r] * 4 }}, value, sums[{{ r }}]), {% endfor %});
}
