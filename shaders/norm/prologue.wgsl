// prepare(row, head, stores, thread): one workgroup takes a row, or a head of it, through some
// norms, and then may round it to bytes. If this is folded into a mat-vec, each workgroup of the
// row repeats it, and one `stores` what later kernels read.
{% from "common/team.wgsl" import across %}
{% from "matmul/rounding.wgsl" import rounding %}
{% set norms = prologue | selectattr("eps", "defined") | list %}
{% set rounder = prologue[-1] if prologue[-1].blocks is defined %}
{% set size = norms[0].size if norms else prologue[0].x.width %}
const SIZE = {{ size }}u;
const THREADS = {{ threads }}u;
const QUADS = SIZE / 4u;
const TURNS = (QUADS + THREADS - 1u) / THREADS;

{% if norms %}
const ADDERS = {{ subgroup or 16 }}u;
alias Share = array<vec4f, TURNS>; // a thread's part of the row
var<workgroup> squares: array<array<f32, QUADS>, {{ norms | length }}>;

fn some_squares(norm: u32, first: u32) -> f32 {
  var sum = 0.0;
  for (var start = 0u; start < QUADS; start += ADDERS) {
    if (QUADS % ADDERS == 0u || start + first < QUADS) { sum += squares[norm][start + first]; }
  }
  return sum;
}

{% if subgroup %}
{{ across("add_up", "sum", subgroup, may_be_wider, "f32") }}
fn sum_of_squares(norm: u32, thread: u32) -> f32 { return add_up(some_squares(norm, thread % ADDERS)); }
{% else %}
var<workgroup> square_sums: array<f32, ADDERS>;
fn sum_of_squares(norm: u32, thread: u32) -> f32 {
  for (var i = thread; i < ADDERS; i += THREADS) { square_sums[i] = some_squares(norm, i); }
  workgroupBarrier();
  var sum = 0.0;
  for (var i = 0u; i < ADDERS; i++) { sum += square_sums[i]; }
  return sum;
}
{% endif %}

// The order of this sum does not depend on THREADS, so folding changes no bit.
fn mean_square(values: Share, norm: u32, thread: u32) -> f32 {
  for (var turn = 0u; turn < TURNS; turn++) { // unroll
    let quad = turn * THREADS + thread;
    if (quad < QUADS) { squares[norm][quad] = dot(values[turn], values[turn]); }
  }
  workgroupBarrier();
  return sum_of_squares(norm, thread) / f32(SIZE);
}
{% endif %}
{{ rounding(rounder.x, rounder.blocks) if rounder }}

fn prepare(row: u32, head: u32, stores: bool, thread: u32) {
  // Everything is loaded before the first barrier, so that the waits overlap.
  {% for b in norms | sum(attribute="loaded", start=()) | unique %}
  var loaded_{{ b.name }}: Share;
  for (var turn = 0u; turn < TURNS; turn++) { // unroll
    let quad = {{ "head * QUADS + " if b.width > size }}min(turn * THREADS + thread, QUADS - 1u);
    loaded_{{ b.name }}[turn] = {{ b.name }}({{ "row" if b.rows > 1 else "0u" }}, {{ "quad)" if b.width > 1 else "0u).xxxx" }};
  }
  {% endfor %}
  {{ "var values = loaded_%s;" % prologue[0].x.name if norms }}
  {% for norm in norms %}
  {
    let scale = inverseSqrt(mean_square(values, {{ loop.index0 }}u, thread) + {{ norm.eps }});
    for (var turn = 0u; turn < TURNS; turn++) { // unroll
      let quad = turn * THREADS + thread;
      if (quad < QUADS) {
        var value = values[turn] * scale{{ " * loaded_%s[turn]" % norm.weight.name if norm.weight is defined }};
        {{ "value = %s;" % (norm.formulas | join("; value = ")) if norm.formulas }}
        values[turn] = value;
        {{ "if (stores) { store_%s(row, head * QUADS + quad, value); }" % norm.y.name if norm.y is defined }}
        {{ "store_%s(row, quad, value); // for this workgroup" % norm.held.name if norm.held is defined }}
      }
    }
  }
  {% endfor %}
  {{ "workgroupBarrier();" if norms }}
{% if rounder %}
  for (var block = thread; block < (SIZE + 31u) / 32u; block += THREADS) { round_block(row, block, head * (SIZE / 32u) + block); }
  workgroupBarrier();
{% endif %}
}
