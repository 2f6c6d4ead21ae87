// Subgroup matrices: the GPU's matrix units make the sums. Both operands of a step are staged in
// workgroup memory as words of 16 bytes, and each subgroup owns a rectangle of the tile.
enable chromium_experimental_subgroup_matrix;
enable subgroups;
{{ "enable f16;" if element == "f16" }}
diagnostic(off, chromium.subgroup_matrix_uniformity); // offsets differ between subgroups only
{% from "matmul/window.wgsl" import window %}
{% include "matmul/common.wgsl" %}

const UNIT_M = {{ unit[0] }}u; // the shape of one product
const UNIT_N = {{ unit[1] }}u;
const UNIT_K = {{ unit[2] }}u;
const LANES = {{ lanes }}u;
const SUBGROUPS_M = {{ subgroups_m }}u;
const SUBGROUPS_N = {{ subgroups_n }}u;
const SUBGROUPS = SUBGROUPS_M * SUBGROUPS_N;
const THREADS = SUBGROUPS * LANES;
const OWN_M = TILE_M / SUBGROUPS_M / UNIT_M; // the matrices of a subgroup
const OWN_N = TILE_N / SUBGROUPS_N / UNIT_N;
const OWN_QUADS = OWN_N * UNIT_N / 4u;
{% set per_word = 8 if element == "f16" else 4 %}
const PER_WORD = {{ per_word }}u;

alias Left = subgroup_matrix_left<{{ element }}, UNIT_K, UNIT_M>;
alias Right = subgroup_matrix_right<{{ element }}, UNIT_N, UNIT_K>;
alias Sums = subgroup_matrix_result<f32, UNIT_N, UNIT_M>;

// x and then w; at the end, results. Every line is a word longer than it needs to be, which spreads
// the lines over the banks.
const RESULT_LINE = OWN_QUADS + 1u;
var<workgroup> words: array<vec4u, max(END_w, SUBGROUPS * UNIT_M * RESULT_LINE)>;

fn halves(low: vec4f, high: vec4f) -> vec4u {
  return vec4u(pack2x16float(low.xy), pack2x16float(low.zw), pack2x16float(high.xy), pack2x16float(high.zw));
}

{% if w.layout.quantized and element == "f16" %}
// As run_quad, in fewer instructions: under the bits 0x64, a byte is the f16 for 1,024 plus itself.
fn quick_quad(run: Run, quad: u32) -> vec4f {
  let pairs = (vec2u(run.bytes[quad], run.bytes[quad] >> 8u) & vec2u(0x00ff00ffu)) | vec2u(0x64006400u);
  let raised = vec4f(unpack2x16float(pairs.x), unpack2x16float(pairs.y)).xzyw;
  return fma(raised, vec4f(run.scale), vec4f(fma(-1024.0, run.scale, -run.offset)));
}

fn word_of(run: Run, word: u32) -> vec4u { return halves(quick_quad(run, 2u * word), quick_quad(run, 2u * word + 1u)); }
{% elif w.layout.quantized %}
fn word_of(run: Run, word: u32) -> vec4u { return bitcast<vec4u>(run_quad(run, word)); }
{% endif %}

{% for b, side, transposed, unit_side, start in (x, tile_m, x_transposed, "UNIT_M", "0u"), (w, tile_n, w_transposed, "UNIT_N", "END_x") %}
{% filter instance(b.name, operand=b.name) %}
{{ window(b, side, transposed, per_word, depth, k % (depth * splits) > 0) }}
const PIECE_WORDS = {{ "16u / PER_WORD" if b.layout.quantized else "1u" }};
const LINE = PIECES * PIECE_WORDS + 1u;
const START = {{ start }};
const END = START + ROWS * LINE;
const NEXT_OUTER = select({{ unit_side }} * LINE, {{ unit_side }} / PER_WORD, TRANSPOSED); // words to the next matrix
const NEXT_INNER = select(UNIT_K / PER_WORD, UNIT_K * LINE, TRANSPOSED); // and to the next along k

{% if b.layout.quantized %}
alias Piece = Run;

// A thread takes neighbouring runs, which share their scales.
fn slot_of(thread: u32, turn: u32) -> u32 { return thread * TURNS + turn; }

fn load(place: Place) -> Run {
  let run = operand(place.row, place.piece);
  return Run(run.bytes, select(0.0, run.scale, place.inside), select(0.0, run.offset, place.inside));
}
{% else %}
alias Piece = vec4u;

// Neighbouring threads take neighbouring words. In short lines, only rows four apart share no bank.
fn slot_of(thread: u32, turn: u32) -> u32 {
  let slot = turn * THREADS + thread;
  return select(slot, (slot & ~28u) | ((slot & 4u) << 2u) | ((slot & 24u) >> 1u), PIECES == 4u);
}

fn load(place: Place) -> vec4u {
  {% if b.dtype == "BITS" or element == "f32" %}
  let word = bitcast<vec4u>(operand(place.row, place.piece));
  {% else %}
  const QUADS = {{ b.quads }}u;
  let second = 2u * place.piece + 1u;
  let high = select(vec4f(), operand(place.row, min(second, QUADS - 1u)), second < QUADS);
  let word = halves(operand(place.row, second - 1u), high);
  {% endif %}
  return select(vec4u(), word, place.inside);
}
{% endif %}

fn fetch(tile: u32, k_step: u32, thread: u32) -> array<Piece, TURNS> {
  var fetched: array<Piece, TURNS>;
  for (var turn = 0u; turn < TURNS; turn++) { // unroll
    let slot = slot_of(thread, turn);
    fetched[turn] = load(place_of(tile, k_step, slot / PIECES, slot % PIECES));
  }
  return fetched;
}

fn stage(fetched: array<Piece, TURNS>, thread: u32) {
  for (var turn = 0u; turn < TURNS; turn++) { // unroll
    let slot = slot_of(thread, turn);
    let at = START + slot / PIECES * LINE + slot % PIECES * PIECE_WORDS;
    if (is_taken(slot)) {
      for (var word = 0u; word < PIECE_WORDS; word++) { // unroll
        words[at + word] = {{ "word_of(fetched[turn], word)" if b.layout.quantized else "fetched[turn]" }};
      }
    }
  }
}
{% endfilter %}
{% endfor %}

@compute @workgroup_size(THREADS)
fn main(
  @builtin(workgroup_id) group: vec3u,
  @builtin(local_invocation_index) any_thread: u32,
  @builtin(subgroup_id) any_subgroup: u32,
  @builtin(subgroup_invocation_id) any_lane: u32,
) {
  {{ "if (!enter(group.y)) { return; }" if groups is defined }}
  // A browser checks the bounds of every load of a matrix, unless it can tell the offset's range.
  let subgroup = any_subgroup % SUBGROUPS;
  let thread = any_thread % THREADS;
  let lane = any_lane % LANES;
  let first_m = subgroup / SUBGROUPS_N * OWN_M;
  let first_n = subgroup % SUBGROUPS_N * OWN_N;
  var sums: array<array<Sums, OWN_N>, OWN_M>;

  stage_x(fetch_x(group.y, group.z * STEPS, thread), thread);
  stage_w(fetch_w(group.x, group.z * STEPS, thread), thread);
  workgroupBarrier();
  for (var turn = 0u; turn < STEPS; turn++) {
    let next_step = group.z * STEPS + min(turn + 1u, STEPS - 1u);
    let next_x = fetch_x(group.y, next_step, thread); // these loads travel while the sums are made
    let next_w = fetch_w(group.x, next_step, thread);
    // Large tiles were slower with this loop unrolled, and small ones no faster.
    for (var inner = 0u; inner < DEPTH / UNIT_K; inner++) {
      var rights: array<Right, OWN_N>;
      for (var n = 0u; n < OWN_N; n++) { // unroll
        let at = START_w + (first_n + n) * NEXT_OUTER_w + inner * NEXT_INNER_w;
        rights[n] = subgroupMatrixLoad<Right, {{ "row_major" if w_transposed else "col_major" }}>(&words, at, LINE_w);
      }
      for (var m = 0u; m < OWN_M; m++) { // unroll
        let at = (first_m + m) * NEXT_OUTER_x + inner * NEXT_INNER_x;
        let left = subgroupMatrixLoad<Left, {{ "col_major" if x_transposed else "row_major" }}>(&words, at, LINE_x);
        for (var n = 0u; n < OWN_N; n++) { // unroll
          sums[m][n] = subgroupMatrixMultiplyAccumulate(left, rights[n], sums[m][n]);
        }
      }
    }
    workgroupBarrier();
    stage_x(next_x, thread);
    stage_w(next_w, thread);
    workgroupBarrier();
  }

  // Threads cannot see inside a matrix, so the sums reach y through workgroup memory.
  let results = subgroup * UNIT_M * RESULT_LINE;
  let first_quad = group.x * (TILE_N / 4u) + first_n * (UNIT_N / 4u);
  for (var m = 0u; m < OWN_M; m++) { // unroll
    for (var n = 0u; n < OWN_N; n++) { // unroll
      subgroupMatrixStore<row_major>(&words, results + n * UNIT_N / 4u, sums[m][n], RESULT_LINE);
    }
    workgroupBarrier();
    // All the loads of the folded formulas come before the first store, so they travel together.
    const TURNS = (UNIT_M * OWN_QUADS + LANES - 1u) / LANES;
    var outputs: array<Output, TURNS>;
    var values: array<vec4f, TURNS>;
    for (var turn = 0u; turn < TURNS; turn++) { // unroll
      let row = (turn * LANES + lane) / OWN_QUADS;
      let quad = (turn * LANES + lane) % OWN_QUADS;
      var output = output_of(group.y * TILE_M + (first_m + m) * UNIT_M + row, first_quad + quad, group.z);
      output.inside &= UNIT_M * OWN_QUADS % LANES == 0u || row < UNIT_M;
      let sum = bitcast<vec4f>(words[results + row * RESULT_LINE + quad]);
      values[turn] = finish_y(select(0u, output.row, output.inside), select(0u, output.quad, output.inside), sum);
      outputs[turn] = output;
    }
    for (var turn = 0u; turn < TURNS; turn++) { // unroll
      if (outputs[turn].inside) { put_y(outputs[turn].row, outputs[turn].quad, values[turn]); }
    }
    workgroupBarrier();
  }
}
