// Subgroup matrices: the GPU's matrix units make the sums. Both operands of a step are staged in
// workgroup memory as `element`s, and each subgroup owns a rectangle of the tile. With two stages,
// one is filled while the other is multiplied.
enable chromium_experimental_subgroup_matrix;
enable subgroups;
{{ "enable f16;" if element == "f16" }}
diagnostic(off, chromium.subgroup_matrix_uniformity); // offsets differ between subgroups only
{% include "matmul/common.wgsl" %}

{% set unit_m, unit_n, unit_k = unit %}
{% set threads = subgroups_m * subgroups_n * lanes %}
{% set own_m, own_n = tile_m // subgroups_m, tile_n // subgroups_n %}
{# Workgroup memory is counted in words of 16 bytes. A line is one word longer than it needs to
   be, which spreads the lines over the banks. #}
{% set per_word = 8 if element == "f16" else 4 %}
{% set x_line = (tile_m if x_transposed else depth) // per_word + 1 %}
{% set w_line = (tile_n if w_transposed else depth) // per_word + 1 %}
{% set w_start = x_line * (depth if x_transposed else tile_m) %}
{% set stage_words = w_start + w_line * (depth if w_transposed else tile_n) %}
{% set result_line = own_n // 4 + 1 %}
var<workgroup> words: array<vec4u, {{ [stages * stage_words, subgroups_m * subgroups_n * unit_m * result_line] | max }}>;

alias Left = subgroup_matrix_left<{{ element }}, {{ unit_k }}, {{ unit_m }}>;
alias Right = subgroup_matrix_right<{{ element }}, {{ unit_n }}, {{ unit_k }}>;
alias Sums = subgroup_matrix_result<f32, {{ unit_n }}, {{ unit_m }}>;

{% if element == "f16" %}
fn word_of(low: vec4f, high: vec4f) -> vec4u {
  return vec4u(pack2x16float(low.xy), pack2x16float(low.zw), pack2x16float(high.xy), pack2x16float(high.zw));
}
{% endif %}

{# A piece is a run of quantized weights, or else one word. A thread takes neighbouring runs, which
   share their scales, but distant words, so that neighbouring threads read neighbouring words. #}
{% macro staging(b, size, transposed, start, line) %}
{% set piece_words = 16 // per_word if b.layout.quantized else 1 %}
{% set rows, pieces = (depth if transposed else size), (line - 1) // piece_words %}
{% set all_pieces = b.pieces if b.layout.quantized or b.dtype == "BITS" else ceil_div(b.width, per_word) %}
{% set turns = ceil_div(rows * pieces, threads) %}
{% set slot = "thread * %du + turn" % turns if b.layout.quantized else "turn * %du + thread" % threads %}
alias Piece_{{ b.name }} = {{ "Run" if b.layout.quantized else "vec4u" }};

// Zero outside the operand. It does not branch, so that the load can travel while sums are made.
fn fetch_{{ b.name }}(tile: u32, k_step: u32, thread: u32, turn: u32) -> Piece_{{ b.name }} {
  let any_row = {{ "k_step" if transposed else "tile" }} * {{ rows }}u + ({{ slot }}) / {{ pieces }}u;
  let any_piece = {{ "tile" if transposed else "k_step" }} * {{ pieces }}u + ({{ slot }}) % {{ pieces }}u;
  let row = {{ "min(any_row, %du)" % (b.rows - 1) if b.rows % rows or transposed and ragged else "any_row" }};
  let piece = {{ "min(any_piece, %du)" % (all_pieces - 1) if all_pieces % pieces or not transposed and ragged else "any_piece" }};
  let inside = row == any_row && piece == any_piece;
  {% if b.layout.quantized %}
  let run = {{ b.name }}(row, piece);
  return Run(run.bytes, select(0.0, run.scale, inside), select(0.0, run.offset, inside));
  {% elif b.dtype == "BITS" %}
  return select(vec4u(), {{ b.name }}(row, piece), inside);
  {% elif element == "f32" %}
  return select(vec4u(), bitcast<vec4u>({{ b.name }}(row, piece)), inside);
  {% else %}
  let high = select(vec4f(), {{ b.name }}(row, min(2u * piece + 1u, {{ b.quads - 1 }}u)), 2u * piece + 1u < {{ b.quads }}u);
  return select(vec4u(), word_of({{ b.name }}(row, 2u * piece), high), inside);
  {% endif %}
}

fn fetch_all_{{ b.name }}(tile: u32, k_step: u32, thread: u32) -> array<Piece_{{ b.name }}, {{ turns }}> {
  return array({% for turn in range(turns) %}fetch_{{ b.name }}(tile, k_step, thread, {{ turn }}u), {% endfor %});
}

fn stage_{{ b.name }}(fetched: array<Piece_{{ b.name }}, {{ turns }}>, stage: u32, thread: u32) {
  {% for turn in range(turns) %}
  {
    let turn = {{ turn }}u;
    let slot = {{ slot }};
    let at = stage * {{ stage_words }}u + {{ start }}u + slot / {{ pieces }}u * {{ line }}u + slot % {{ pieces }}u * {{ piece_words }}u;
    if ({{ "slot < %du" % (rows * pieces) if rows * pieces % threads else "true" }}) {
      {% for i in range(piece_words) %}
      {% if not b.layout.quantized %}
      words[at] = fetched[{{ turn }}];
      {% elif element == "f32" %}
      words[at + {{ i }}u] = bitcast<vec4u>(run_quad(fetched[{{ turn }}], {{ i }}u));
      {% else %}
      words[at + {{ i }}u] = word_of(run_quad(fetched[{{ turn }}], {{ 2 * i }}u), run_quad(fetched[{{ turn }}], {{ 2 * i + 1 }}u));
      {% endif %}
      {% endfor %}
    }
  }
  {% endfor %}
}
{% endmacro %}
{% set ragged = k % (depth * splits) %}
{{ staging(x, tile_m, x_transposed, 0, x_line) }}
{{ staging(w, tile_n, w_transposed, w_start, w_line) }}

{# Where a staged operand has its row or column `outer`, from step `inner` of k on. #}
{% macro place(outer, inner, transposed, line) -%}
{{ "%du + (%s) / %du" % (inner * line, outer, per_word) if transposed else "(%s) * %du + %du" % (outer, line, inner // per_word) }}
{%- endmacro %}

@compute @workgroup_size({{ threads }})
fn main(
  @builtin(workgroup_id) group: vec3u,
  @builtin(local_invocation_index) thread: u32,
  @builtin(subgroup_id) subgroup: u32,
  @builtin(subgroup_invocation_id) lane: u32,
) {
  {{ "if (!enter(group.y)) { return; }" if groups is defined }}
  let first_m = subgroup / {{ subgroups_n }}u * {{ own_m }}u;
  let first_n = subgroup % {{ subgroups_n }}u * {{ own_n }}u;
  {% for i in range(0, own_m, unit_m) %}
  {% for j in range(0, own_n, unit_n) %}
  var sums{{ i }}_{{ j }} = Sums();
  {% endfor %}
  {% endfor %}

  stage_x(fetch_all_x(group.y, group.z * STEPS, thread), 0u, thread);
  stage_w(fetch_all_w(group.x, group.z * STEPS, thread), 0u, thread);
  workgroupBarrier();
  for (var turn = 0u; turn < STEPS; turn++) {
    let next_step = group.z * STEPS + min(turn + 1u, STEPS - 1u);
    let next_x = fetch_all_x(group.y, next_step, thread);
    let next_w = fetch_all_w(group.x, next_step, thread);
    let x_start = turn % {{ stages }}u * {{ stage_words }}u;
    let w_start = x_start + {{ w_start }}u;
    {% for inner in range(0, depth, unit_k) %}
    {
      {% for j in range(0, own_n, unit_n) %}
      let right{{ j }} = subgroupMatrixLoad<Right, {{ "row_major" if w_transposed else "col_major" }}>(
        &words, w_start + {{ place("first_n + %du" % j, inner, w_transposed, w_line) }}, {{ w_line }}u);
      {% endfor %}
      {% for i in range(0, own_m, unit_m) %}
      let left{{ i }} = subgroupMatrixLoad<Left, {{ "col_major" if x_transposed else "row_major" }}>(
        &words, x_start + {{ place("first_m + %du" % i, inner, x_transposed, x_line) }}, {{ x_line }}u);
      {% for j in range(0, own_n, unit_n) %}
      sums{{ i }}_{{ j }} = subgroupMatrixMultiplyAccumulate(left{{ i }}, right{{ j }}, sums{{ i }}_{{ j }});
      {% endfor %}
      {% endfor %}
    }
    {% endfor %}
    {{ "workgroupBarrier();" if stages == 1 }}
    stage_x(next_x, (turn + 1u) % {{ stages }}u, thread);
    stage_w(next_w, (turn + 1u) % {{ stages }}u, thread);
    workgroupBarrier();
  }

  // Threads cannot see inside a matrix, so the sums reach store_y through workgroup memory.
  let results = subgroup * {{ unit_m * result_line }}u;
  {% for i in range(0, own_m, unit_m) %}
  {% for j in range(0, own_n, unit_n) %}
  subgroupMatrixStore<row_major>(&words, results + {{ j // 4 }}u, sums{{ i }}_{{ j }}, {{ result_line }}u);
  {% endfor %}
  workgroupBarrier();
  for (var turn = 0u; turn < {{ unit_m * own_n // 4 // lanes }}u; turn++) {
    let row = (turn * {{ lanes }}u + lane) / {{ own_n // 4 }}u;
    let quad = (turn * {{ lanes }}u + lane) % {{ own_n // 4 }}u;
    let value = bitcast<vec4f>(words[results + row * {{ result_line }}u + quad]);
    store_inside(group.y * {{ tile_m }}u + first_m + {{ i }}u + row, (group.x * {{ tile_n }}u + first_n) / 4u + quad, group.z, value);
  }
  workgroupBarrier();
  {% endfor %}
}
