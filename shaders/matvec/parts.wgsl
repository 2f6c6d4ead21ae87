{# Puts a mat-vec together from what fusion/ joined into it. Several `parts` with one x take turns
   along the grid, but if `chained` the last two are done by the same threads. #}
{% from "common/team.wgsl" import numbering %}
{% set threads = lanes * 4 // w_rows * teams %}
{% set leaders = parts[:-1] if chained else parts %}
{{ numbering(subgroup, may_be_wider) }}
{% include "matvec/totals.wgsl" %}
{% if prologue %}
{% include "norm/prologue.wgsl" %}
{% else %}
fn prepare(row: u32, head: u32, stores: bool, thread: u32) {}
{% endif %}
{% if logits is defined %}
{% include "experts/routing.wgsl" %}
{% endif %}

{% for part in parts %}
{% set p, x, w, k = loop.index0, part.x, part.w, part.k %}
{% filter instance(p, x=x.name, x_of=x.name ~ "_of", w=w.name, w_at=w.name ~ "_at") %}
{% include "matvec/quantized.wgsl" if w.layout.quantized else "matvec/dense.wgsl" %}
{% include "experts/chosen.wgsl" if part.routes is defined else "matvec/whole.wgsl" %}
{% endfilter %}
{% endfor %}

{% for part in leaders %}
{% set a = loop.index0 %}
{% set b = a + (chained and loop.last) %}
{% filter instance(a, fetch_a="fetch_%d" % a, fetch_b="fetch_%d" % b, add_a="add_%d" % a, add_b="add_%d" % b, store_a="store_" ~ part.y.name, store_b="store_" ~ parts[b].y.name) %}
{% include "matvec/multiply.wgsl" %}
{% endfilter %}
{% endfor %}

fn multiply_parts(workgroup_index: u32, first_x: u32, thread: u32) {
  var index = workgroup_index;
  {% if logits is defined %}
  if (index == ACROSS) { route(0u, thread); return; } // see fusion/routing.py
  {% endif %}
  {% for part in leaders[:-1] %}
  if (index < {{ part.groups }}u) { multiply_{{ loop.index0 }}(index, first_x, workgroup_index == 0u, thread); return; }
  index -= {{ part.groups }}u;
  {% endfor %}
  multiply_{{ leaders | length - 1 }}(index, first_x, workgroup_index == 0u, thread);
}
