// y = x · wᵀ for a few rows of x: bound by reading w. A team of threads makes one quad of y, from
// four rows of w. Each thread takes `share` of those rows, and `lanes` threads read along a row.
// Several `parts` with one x take their turns along the grid, but if `chained` the last two share a team.
// Grid y takes x in parts of `x_rows`. Only `lanes` and `runs` decide the order of a sum.
{{ "enable subgroups;" if subgroup }}
{% from "common/team.wgsl" import numbering, reduction %}
{% from "matmul/pieces.wgsl" import piece_functions %}
{% from "experts/chosen.wgsl" import chosen_functions %}
{% set team = lanes * 4 // share %}
{% set threads = team * teams %}
{{ numbering(subgroup, may_be_wider) }}
{% if prologue %}
{% include "norm/prologue.wgsl" %}
{% endif %}
{% if logits is defined %}
{% include "experts/routing.wgsl" %}
{% endif %}

{# Shuffles need a lane for each of up to eight rows of x. #}
{% set by_shuffles = subgroup >= 8 and lanes >= 8 and (lanes % subgroup == 0 or subgroup % lanes == 0) %}
{% if by_shuffles %}
{% include "matmul/row_sums.wgsl" %}
{% else %}
{{ reduction("team_sum", "sum", threads, team, as_for=lanes) }}
{% endif %}
{% for part in parts %}
{{ piece_functions(loop.index0, part.x, part.w, share, runs) }}
{{ chosen_functions(loop.index0, part, share, runs) if part.routes is defined }}
{% endfor %}

{% macro fetch(p, piece) -%}
{{ ("chosen%d(first_x, rows, %s)" if parts[p].routes is defined else "fetch%d(rows, %s)") % (p, piece) }}
{%- endmacro %}

{% macro add_products(numbers, fetched, piece) %}
{% for row in range(x_rows) %}
{% for p in numbers %}
{% set sums, operands = "sums%d[%d]" % (p, row), "%s%d, first_x + %du, %s" % (fetched, p, row, piece) %}
{% if parts[p].routes is defined %}
      {{ sums }} = fma(plus_products{{ p }}(vec4f(), {{ operands }}), vec4f(weight{{ p }}(first_x, rows, {{ piece }})), {{ sums }});
{% else %}
      {{ sums }} = plus_products{{ p }}({{ sums }}, {{ operands }});
{% endif %}
{% endfor %}
{% endfor %}
{% endmacro %}

{# The work of one workgroup, for the parts with these numbers. #}
{% macro multiply(numbers) %}
{% set w, n, k = parts[numbers[0]].w, parts[numbers[0]].n, parts[numbers[0]].k %}
{% set pieces = k // 16 // runs if w.layout.quantized else ceil_div(k, 4) %}
{% set turns = ceil_div(pieces, lanes) %}
{% set early = [ahead, turns] | min %}
    let rows = min(4u * quad + first_row + vec4u(0u, 1u, 2u, 3u), vec4u({{ n - 1 }}u));
    {% for turn in range(early) %}
    {% for p in numbers %}
    let early{{ turn }}_{{ p }} = {{ fetch(p, "min(%du + lane, %du)" % (turn * lanes, pieces - 1)) }};
    {% endfor %}
    {% endfor %}
    {{ "prepare(first_x, 0u, index == 0u, thread); // while those loads travel" if prologue }}
    {% for p in numbers %}
    var sums{{ p }}: array<vec4f, {{ x_rows }}>;
    {% endfor %}
    {% for turn in range(early) %}
    if ({{ "lane < %du" % (pieces - turn * lanes) if pieces < (turn + 1) * lanes else "true" }}) {
{{ add_products(numbers, "early%d_" % turn, "%du + lane" % (turn * lanes)) }}
    }
    {% endfor %}
    for (var turn = {{ early }}u; turn < {{ turns }}u; turn++) {
      let piece = turn * {{ lanes }}u + lane;
      {{ "if (piece >= %du) { break; }" % pieces if pieces % lanes }}
      {% for p in numbers %}
      let fetched{{ p }} = {{ fetch(p, "piece") }};
      {% endfor %}
{{ add_products(numbers, "fetched", "piece") }}
    }
    {% for row in range(1 if by_shuffles else x_rows) %}
    {
      {% for p in numbers %}
      let total{{ p }} = {{ "row_sums(sums%d, %du, first_row, thread)" % (p, loop.index0) if by_shuffles else "team_sum(in_place(sums%d[%d], first_row), thread)" % (p, row) }};
      {% endfor %}
      let row = {{ "thread %% %du" % team if by_shuffles else "%du" % row }};
      if (row < {{ x_rows }}u && thread % {{ team }}u == row % {{ team }}u && quad < {{ ceil_div(n, 4) }}u) {
        {% for p in numbers %}
        store_{{ parts[p].y.name }}(first_x + row, {{ parts[p].first_quad }}u + quad, total{{ p }});
        {% endfor %}
      }
    }
    {% endfor %}
{% endmacro %}

// A thread's sums, moved to the places of its rows in the quad.
fn in_place(sums: vec4f, first_row: u32) -> vec4f {
  return select(vec4f(), sums.{{ "xyzw"[:share] * (4 // share) }}, vec4u(0u, 1u, 2u, 3u) / {{ share }}u == vec4u(first_row / {{ share }}u));
}

@compute @workgroup_size({{ threads }})
fn main(@builtin(workgroup_id) group: vec3u, ids: Ids) {
  let thread = thread_of(ids);
  let lane = thread % {{ lanes }}u;
  let first_row = thread / {{ lanes }}u % {{ 4 // share }}u * {{ share }}u;
  let first_x = {{ "group.y * %du" % x_rows if parts[0].y.rows > x_rows else "0u" }};
  let index = group.z * {{ groups_across }}u + group.x;
{% if logits is defined %}
  if (index == {{ groups_across }}u) { // see fusion/routing.py
    route(0u, thread);
    return;
  }
{% endif %}
{% if parts | length == 1 + chained %}
  let quad = index * {{ teams }}u + thread / {{ team }}u;
{{ multiply(range(parts | length)) }}
{% else %}
{% for part in parts if part.groups %}
{% set first = parts[:loop.index0] | sum(attribute="groups") %}
  if (index - {{ first }}u < {{ part.groups }}u) {
    let quad = (index - {{ first }}u) * {{ teams }}u + thread / {{ team }}u;
{{ multiply(range(loop.index0, loop.index + (chained and loop.last))) }}
  }
{% endfor %}
{% endif %}
}
