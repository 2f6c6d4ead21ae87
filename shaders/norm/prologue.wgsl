{# Defines prepare(row, head, stores, thread): one workgroup takes a row, or a head of it, through some norms, and then may
   round it to bytes. `held` is where a norm leaves its result for this workgroup. If it is folded
   into a mat-vec, each workgroup of the row repeats it, and one `stores` what later kernels read. #}
{% from "common/team.wgsl" import across %}
{% from "matmul/rounding.wgsl" import rounding %}
{% set norms = prologue | selectattr("eps", "defined") | list %}
{% set rounder = prologue[-1] if prologue[-1].blocks is defined %}
{% set size = norms[0].size if norms else prologue[0].x.width %}
{% set count = size // 4 %}
{% set turns = ceil_div(count, threads) %}
{% if norms %}
{% set adders = subgroup or 16 %}
var<workgroup> squares: array<array<f32, {{ count }}>, {{ norms | length }}>;
{% if subgroup %}
{{ across("add_up", "sum", subgroup, may_be_wider, "f32") }}
{% else %}
var<workgroup> square_sums: array<f32, {{ adders }}>;
{% endif %}

fn some_squares(norm: u32, first: u32) -> f32 {
  var sum = 0.0;
  for (var i = 0u; i < {{ ceil_div(count, adders) }}u; i++) {
    let quad = i * {{ adders }}u + first;
    if ({{ "quad < %du" % count if count % adders else "true" }}) { sum += squares[norm][quad]; }
  }
  return sum;
}

// The order of this sum does not depend on the size of the workgroup, so folding changes no bit.
fn sum_of_squares(norm: u32, thread: u32) -> f32 {
  workgroupBarrier();
  {% if subgroup %}
  return add_up(some_squares(norm, thread % {{ adders }}u));
  {% else %}
  for (var i = thread; i < {{ adders }}u; i += {{ threads }}u) { square_sums[i] = some_squares(norm, i); }
  workgroupBarrier();
  var sum = 0.0;
  for (var i = 0u; i < {{ adders }}u; i++) { sum += square_sums[i]; }
  return sum;
  {% endif %}
}
{% endif %}
{{ rounding(rounder.x, rounder.blocks) if rounder }}

fn prepare(row: u32, head: u32, stores: bool, thread: u32) {
{% if norms %}
  let quads = array({% for turn in range(turns) %}{{ turn * threads }}u + thread, {% endfor %});
  // Everything is loaded before the first barrier, so that the waits overlap.
  {% for b in norms | sum(attribute="loaded", start=()) | unique %}
  let loaded_{{ b.name }} = array(
    {% for turn in range(turns) %}
    {{ b.name }}({{ "row" if b.rows > 1 else "0u" }}, {{ "head * %du + " % count if b.width > size }}{{ "min(quads[%d], %du))" % (turn, count - 1) if b.width > 1 else "0u).xxxx" }},
    {% endfor %}
  );
  {% endfor %}
  var values = loaded_{{ prologue[0].x.name }};
  {% for norm in norms %}
  {
    const norm = {{ loop.index0 }}u;
    {% for turn in range(turns) %}
    if (quads[{{ turn }}] < {{ count }}u) { squares[norm][quads[{{ turn }}]] = dot(values[{{ turn }}], values[{{ turn }}]); }
    {% endfor %}
    let scale = inverseSqrt(sum_of_squares(norm, thread) / {{ size }}.0 + {{ norm.eps }});
    {% for turn in range(turns) %}
    if (quads[{{ turn }}] < {{ count }}u) {
      const turn = {{ turn }};
      var value = values[turn] * scale{{ " * loaded_%s[turn]" % norm.weight.name if norm.weight is defined }};
      {% for expression in norm.formulas %}
      value = {{ expression }};
      {% endfor %}
      values[turn] = value;
      {{ "if (stores) { store_%s(row, head * %du + quads[turn], value); }" % (norm.y.name, count) if norm.y is defined }}
      {{ "store_%s(row, quads[turn], value);" % norm.held.name if norm.held is defined }}
    }
    {% endfor %}
  }
  {% endfor %}
  workgroupBarrier();
{% endif %}
{% if rounder %}
  for (var block = thread; block < {{ ceil_div(size, 32) }}u; block += {{ threads }}u) { round_block(row, block, head * {{ size // 32 }}u + block); }
  workgroupBarrier();
{% endif %}
}
