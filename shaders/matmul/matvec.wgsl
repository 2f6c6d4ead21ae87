// y = x · wᵀ for a few rows of x: bound by reading w. A team of threads makes one quad of y, from
// four rows of w. Each thread takes `share` of those rows, and `lanes` threads read along a row.
// Several `parts` with one x take their turns along the grid, but if `chained` the last two share a team.
// Grid y takes x in parts of `x_rows`.
{{ "enable subgroups;" if subgroup }}
{% from "common/team.wgsl" import numbering, reduction %}
{% from "matmul/pieces.wgsl" import piece_functions %}
{% from "experts/chosen.wgsl" import chosen_functions %}
{% set team = lanes * 4 // share %}
{% set threads = team * teams %}
{% set x = parts[0].x %}
{{ numbering(subgroup) }}
{% if prologue %}
{% include "norm/prologue.wgsl" %}
{% endif %}
{% if logits is defined %}
{% include "experts/routing.wgsl" %}
{% endif %}

{# A sum by subgroups may be called only once. Any other is large, and can be shared. #}
{% set shares_sum = not subgroup or (subgroup % team and team % subgroup) %}
{{ reduction("team_sum", "sum", threads, team) if shares_sum }}
{% for part in parts %}
{% set p = loop.index0 %}
{{ piece_functions(p, x, part.w, share, runs) }}
{{ chosen_functions(p, part, share, runs) if part.routes is defined }}
{% for row in range(x_rows) if not shares_sum %}
{{ reduction("team_sum%d_%d" % (p, row), "sum", threads, team, subgroup) }}
{% endfor %}
{% endfor %}

{% macro fetch(p, piece) -%}
{{ ("chosen%d(first_x, rows, %s)" if parts[p].routes is defined else "fetch%d(rows, %s)") % (p, piece) }}
{%- endmacro %}

{% macro products(p, fetched, row, piece) -%}
products{{ p }}({{ fetched }}, first_x + {{ row }}u, {{ piece }}){{ " * weight%d(first_x, rows, %s)" % (p, piece) if parts[p].routes is defined }}
{%- endmacro %}

{# The work of one workgroup, for the parts whose numbers are in `together`. #}
{% macro multiply(together) %}
{% set w, n, k = parts[together[0]].w, parts[together[0]].n, parts[together[0]].k %}
{% set pieces = k // 16 // runs if w.layout.quantized else ceil_div(k, 4) %}
{% set turns = ceil_div(pieces, lanes) %}
{% set early = [ahead, turns] | min %}
    let rows = min(4u * quad + first_row + vec4u(0u, 1u, 2u, 3u), vec4u({{ n - 1 }}u));
    {% for turn in range(early) %}
    let piece{{ turn }} = min({{ turn * lanes }}u + lane, {{ pieces - 1 }}u);
    {% for p in together %}
    let early{{ p }}_{{ turn }} = {{ fetch(p, "piece%d" % turn) }};
    {% endfor %}
    {% endfor %}
    {{ "prepare(0u, group.x + group.z == 0u, thread); // while those loads travel" if prologue }}
    {% for p in together %}
    {% for row in range(x_rows) %}
    var sums{{ p }}_{{ row }} = vec4f();
    {% for turn in range(early) %}
    sums{{ p }}_{{ row }} += {{ products(p, "early%d_%d" % (p, turn), row, "piece%d" % turn) }}{{ " * f32(lane < %du)" % (pieces - turn * lanes) if pieces < (turn + 1) * lanes }};
    {% endfor %}
    {% endfor %}
    {% endfor %}
    for (var turn = {{ early }}u; turn < {{ turns }}u; turn++) {
      let piece = turn * {{ lanes }}u + lane;
      {{ "if (piece >= %du) { break; }" % pieces if pieces % lanes }}
      {% for p in together %}
      let fetched{{ p }} = {{ fetch(p, "piece") }};
      {% for row in range(x_rows) %}
      sums{{ p }}_{{ row }} += {{ products(p, "fetched%d" % p, row, "piece") }};
      {% endfor %}
      {% endfor %}
    }
    {% for row in range(x_rows) %}
    {% for p in together %}
    sums{{ p }}_{{ row }} = team_sum{{ "%d_%d" % (p, row) if not shares_sum }}(in_place(sums{{ p }}_{{ row }}, first_row), thread);
    {% endfor %}
    if (thread % {{ team }}u == {{ row % team }}u && quad < {{ ceil_div(n, 4) }}u) {
      {% for p in together %}
      store_{{ parts[p].y.name }}(first_x + {{ row }}u, {{ parts[p].first_quad }}u + quad, sums{{ p }}_{{ row }});
      {% endfor %}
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
  let first_x = {{ "group.y * %du" % x_rows if x.rows > x_rows else "0u" }};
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
