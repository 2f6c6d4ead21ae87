// As tile.wgsl, on the GPU's matrix units, with q, k and v staged as words of eight f16. Scores: each
// subgroup takes one page of keys, `depth` words at a time. Values: each takes a part of the head,
// `taken` keys at a time. Only between the two do threads see single numbers, a `team` on each row.
enable chromium_experimental_subgroup_matrix;
enable subgroups;
enable f16;
diagnostic(off, chromium.subgroup_matrix_uniformity); // offsets differ between subgroups only
{% from "common/team.wgsl" import numbering, reduction %}
{% set threads, tile, own = subgroups * lanes, subgroups * ring, head_size // subgroups %}
{% set team = threads // 32 %}
{% set own_words, piece = tile // 8 // team, [own, ring] | min %}
{% set line, half_line = tile // 4 + 1, tile // 8 + 1 %}
{% set head_words, key_line = head_size // 8, depth + 1 %}
{% set first_query, first_value = tile * key_line, 32 * half_line %}
{% from "attention/scoring.wgsl" import capped, sink_weight %}
{% include "attention/span.wgsl" %}
{{ numbering(lanes) }}
{{ reduction("team_peak", "max", threads, team, lanes, "f32") }}
{{ reduction("team_total", "sum", threads, team, lanes, "f32") }}
{% include "attention/by_sequence.wgsl" %}

alias Left = subgroup_matrix_left<f16, {{ unit }}, {{ unit }}>;
alias Right = subgroup_matrix_right<f16, {{ unit }}, {{ unit }}>;
alias Sums = subgroup_matrix_result<f32, {{ unit }}, {{ unit }}>;

const HIDDEN = -1e30f;
// Fading the sums is dear, so a row keeps its peak until a score is this far above it.
const HEADROOM = 8.0;
// In turn: keys and queries; scores; weights and values. Each line is a word longer than it needs to
// be, which spreads the lines over the banks.
var<workgroup> words: array<vec4u, {{ [first_query + 32 * key_line, 32 * line, first_value + taken * (head_words + 1)] | max }}>;
var<workgroup> fadings: u32;

{# Takes the sums through `words`, where the caller sees each `quad` of the thread's row `at` a word. #}
{% macro through_words(and_back) %}
  {% for first in range(0, own, piece) %}
  {% for i in range(0, 32, unit) %}
  {% for j in range(0, piece, unit) %}
  subgroupMatrixStore<row_major>(&words, {{ i * line + j // 4 }}u + subgroup * {{ piece // 4 }}u, mixed{{ i }}_{{ first + j }}, {{ line }}u);
  {% endfor %}
  {% endfor %}
  workgroupBarrier();
  for (var turn = 0u; turn < {{ subgroups * piece // 4 // team }}u; turn++) {
    let column = turn * {{ team }}u + member;
    let at = own_row * {{ line }}u + column;
    let quad = column / {{ piece // 4 }}u * {{ own // 4 }}u + {{ first // 4 }}u + column % {{ piece // 4 }}u;
{{ caller() }}
  }
  workgroupBarrier();
  {% for i in range(0, 32, unit) if and_back %}
  {% for j in range(0, piece, unit) %}
  mixed{{ i }}_{{ first + j }} = subgroupMatrixLoad<Sums, row_major>(&words, {{ i * line + j // 4 }}u + subgroup * {{ piece // 4 }}u, {{ line }}u);
  {% endfor %}
  {% endfor %}
  {{ "workgroupBarrier();" if and_back }}
  {% endfor %}
{% endmacro %}

{% macro fetch_keys(first_word) %}
      {% for i in range(tile * depth // threads) %}
      next_k{{ i }} = k(place{{ i }}, key_start + {{ first_word }} + thread % {{ depth }}u);
      {% endfor %}
      {% for i in range(32 * depth // threads) %}
      next_q{{ i }} = q(32u * group.y + {{ i * threads // depth }}u + thread / {{ depth }}u, q_start + {{ first_word }} + thread % {{ depth }}u);
      {% endfor %}
{% endmacro %}

{# Keys past the last repeat it: a weight of 0 would not hide a NaN that an earlier sequence left. #}
{% macro fetch_values(key) %}
      {
        let first = min({{ key }}, last);
        let first_place = place_of(first_row, first);
        {% for i in range(taken * head_words // threads) %}
        next_v{{ i }} = v(first_place + min(({{ i * threads }}u + thread) / {{ head_words }}u, last - first), key_start + ({{ i * threads }}u + thread) % {{ head_words }}u);
        {% endfor %}
      }
{% endmacro %}

fn attend(group: vec3u, ids: Ids, first_row: u32, last_row: u32) {
  let subgroup = ids.subgroup % {{ subgroups }}u; // its range lets the compiler drop the bounds checks
  let thread = subgroup * {{ lanes }}u + ids.lane % {{ lanes }}u;
  let own_row = thread / {{ team }}u;
  let member = thread % {{ team }}u;
  let row = clamp(32u * group.y + own_row, first_row, last_row);
  let is_own = row == 32u * group.y + own_row;
  let range = select(vec2u(1u, 0u), vec2u(first_key(row), last_key(row)), is_own);
  let q_start = group.x * {{ head_words }}u;
  let key_start = group.x / {{ q.width // k.width }}u * {{ head_words }}u;
  let last = last_key(last_row);

  var peak = HIDDEN;
  var total = 0.0;
  var faded = workgroupUniformLoad(&fadings);
  {% for i in range(0, 32, unit) %}
  {% for j in range(0, own, unit) %}
  var mixed{{ i }}_{{ j }} = Sums();
  {% endfor %}
  {% endfor %}
  for (var start = first_key(first_row) / {{ ring }}u * {{ ring }}u; start <= last; start += {{ tile }}u) {
    {% for i in range(tile * depth // threads) %}
    let place{{ i }} = place_of(first_row, min(start + {{ i * threads // depth }}u + thread / {{ depth }}u, last));
    var next_k{{ i }}: vec4u;
    {{ "var next_q%d: vec4u;" % i if i < 32 * depth // threads }}
    {% endfor %}
{{ fetch_keys("0u") }}
    {% for i in range(0, 32, unit) %}
    {% for j in range(0, ring, unit) %}
    var scores{{ i }}_{{ j }} = Sums();
    {% endfor %}
    {% endfor %}
    for (var first_word = 0u; first_word < {{ head_words }}u; first_word += {{ depth }}u) {
      let own = thread / {{ depth }}u * {{ key_line }}u + thread % {{ depth }}u;
      {% for i in range(tile * depth // threads) %}
      words[{{ i * threads // depth * key_line }}u + own] = next_k{{ i }};
      {{ "words[%du + own] = next_q%d;" % (first_query + i * threads // depth * key_line, i) if i < 32 * depth // threads }}
      {% endfor %}
      workgroupBarrier();
{{ fetch_keys("(first_word + %du) %% %du" % (depth, head_words)) }}
      {% for word in range(0, depth, unit // 8) %}
      {% for j in range(0, ring, unit) %}
      let keys{{ word }}_{{ j }} = subgroupMatrixLoad<Right, col_major>(&words, subgroup * {{ ring * key_line }}u + {{ j * key_line + word }}u, {{ key_line }}u);
      {% endfor %}
      {% for i in range(0, 32, unit) %}
      let queries{{ word }}_{{ i }} = subgroupMatrixLoad<Left, row_major>(&words, {{ first_query + i * key_line + word }}u, {{ key_line }}u);
      {% for j in range(0, ring, unit) %}
      scores{{ i }}_{{ j }} = subgroupMatrixMultiplyAccumulate(queries{{ word }}_{{ i }}, keys{{ word }}_{{ j }}, scores{{ i }}_{{ j }});
      {% endfor %}
      {% endfor %}
      {% endfor %}
      workgroupBarrier();
    }
    {% for i in range(0, 32, unit) %}
    {% for j in range(0, ring, unit) %}
    subgroupMatrixStore<row_major>(&words, {{ i * line + j // 4 }}u + subgroup * {{ ring // 4 }}u, scores{{ i }}_{{ j }}, {{ line }}u);
    {% endfor %}
    {% endfor %}
    workgroupBarrier();
    {% for i in range(taken * head_words // threads) %}
    var next_v{{ i }}: vec4u;
    {% endfor %}
{{ fetch_values("start") }}

    var bests = vec4f(HIDDEN);
    {% for n in range(2 * own_words) %}
    let column{{ n }} = 2u * ({{ n // 2 * team }}u + member) + {{ n % 2 }}u;
    let key{{ n }} = start + 4u * column{{ n }} + vec4u(0u, 1u, 2u, 3u);
    let seen{{ n }} = (key{{ n }} >= range.xxxx) & (key{{ n }} <= range.yyyy);
    let score{{ n }} = select(vec4f(HIDDEN), {{ capped("bitcast<vec4f>(words[own_row * %du + column%d]) * %s" % (line, n, scale), cap) }}, seen{{ n }});
    bests = max(bests, score{{ n }});
    {% endfor %}
    let best = team_peak(max(max(bests.x, bests.y), max(bests.z, bests.w)), thread);
    let old_peak = peak;
    peak = select(peak, best, best > peak + HEADROOM);
    let fade = exp(old_peak - peak);
    total *= fade;
    if (member == 0u && peak != old_peak && old_peak != HIDDEN) { fadings = faded + 1u; }
    if (workgroupUniformLoad(&fadings) != faded) {
      faded++;
      {% call through_words(true) %}
      words[at] = bitcast<vec4u>(bitcast<vec4f>(words[at]) * fade);
      {% endcall %}
    }
    {% for n in range(0, 2 * own_words, 2) %}
    let low{{ n }} = select(vec4f(), exp(score{{ n }} - peak), seen{{ n }});
    let high{{ n }} = select(vec4f(), exp(score{{ n + 1 }} - peak), seen{{ n + 1 }});
    total += dot(low{{ n }} + high{{ n }}, vec4f(1.0));
    words[own_row * {{ half_line }}u + column{{ n }} / 2u] = vec4u(
      pack2x16float(low{{ n }}.xy), pack2x16float(low{{ n }}.zw), pack2x16float(high{{ n }}.xy), pack2x16float(high{{ n }}.zw));
    {% endfor %}

    for (var key = 0u; key < {{ tile }}u && start + key <= last; key += {{ taken }}u) {
      {% for i in range(taken * head_words // threads) %}
      words[{{ first_value + i * threads }}u + thread + ({{ i * threads }}u + thread) / {{ head_words }}u] = next_v{{ i }};
      {% endfor %}
      workgroupBarrier();
{{ fetch_values("start + key + %du" % taken) }}
      {% for n in range(0, taken, unit) %}
      {% for i in range(0, 32, unit) %}
      let weights{{ n }}_{{ i }} = subgroupMatrixLoad<Left, row_major>(&words, key % {{ tile }}u / 8u + {{ i * half_line + n // 8 }}u, {{ half_line }}u);
      {% endfor %}
      {% for j in range(0, own, unit) %}
      let values{{ n }}_{{ j }} = subgroupMatrixLoad<Right, row_major>(
        &words, subgroup * {{ own // 8 }}u + {{ first_value + n * (head_words + 1) + j // 8 }}u, {{ head_words + 1 }}u);
      {% for i in range(0, 32, unit) %}
      mixed{{ i }}_{{ j }} = subgroupMatrixMultiplyAccumulate(weights{{ n }}_{{ i }}, values{{ n }}_{{ j }}, mixed{{ i }}_{{ j }});
      {% endfor %}
      {% endfor %}
      {% endfor %}
      workgroupBarrier();
    }
  }

  total = team_total(total, thread);
  {% if sinks is defined %}
  total += {{ sink_weight("group.x", "peak") }};
  {% endif %}
  {% call through_words(false) %}
    if (is_own) { store_y(row, group.x * {{ head_size // 4 }}u + quad, bitcast<vec4f>(words[at]) / total); }
  {% endcall %}
}
