{# Defines Ids, the entry point's argument, and thread_of(ids): a number for each thread of the
   workgroup. Each `subgroup` neighbouring numbers lie in one subgroup. If the real ones `may_be_wider`,
   they hold several such ranges, and a shuffle over a shorter distance stays inside its own. #}
{% macro numbering(subgroup, may_be_wider=false) %}
{% if subgroup and may_be_wider %}
struct Ids {
  @builtin(subgroup_id) subgroup: u32,
  @builtin(subgroup_invocation_id) lane: u32,
  @builtin(subgroup_size) width: u32,
}
// Subgroups that are narrower than promised leave gaps, so the tuner's check cannot pass by luck.
fn thread_of(ids: Ids) -> u32 { return ids.subgroup * max(ids.width, {{ subgroup }}u) + ids.lane; }
{% elif subgroup %}
struct Ids { @builtin(subgroup_id) subgroup: u32, @builtin(subgroup_invocation_id) lane: u32 }
fn thread_of(ids: Ids) -> u32 { return ids.subgroup * {{ subgroup }}u + ids.lane; }
{% else %}
struct Ids { @builtin(local_invocation_index) thread: u32 }
fn thread_of(ids: Ids) -> u32 { return ids.thread; }
{% endif %}
{% endmacro %}

{# Defines name(value): the sum or maximum over such a range. The builtins take a whole subgroup. #}
{% macro across(name, operation, subgroup, may_be_wider, type) %}
{% if may_be_wider %}
{{ reduction(name ~ "_by_shuffles", operation, subgroup, subgroup, subgroup, type) }}
fn {{ name }}(value: {{ type }}) -> {{ type }} { return {{ name }}_by_shuffles(value, 0u); }
{% else %}
fn {{ name }}(value: {{ type }}) -> {{ type }} { return {{ {"sum": "subgroupAdd", "max": "subgroupMax"}[operation] }}(value); }
{% endif %}
{% endmacro %}

{# Defines name(value, thread): the sum or maximum over each team of `lanes` neighbouring threads,
   given to all of them. The whole workgroup must call it; with `subgroup`, only once. Without, it
   adds in the order of a team of `as_for`, so that further threads with zeros change no bit. #}
{% macro reduction(name, operation, threads, lanes, subgroup=0, type="vec4f", as_for=0, may_be_wider=false) %}
{% set combine = {"sum": "total + %s", "max": "max(total, %s)"}[operation] %}
{% if lanes == 1 or subgroup and subgroup % lanes == 0 %}
fn {{ name }}(value: {{ type }}, thread: u32) -> {{ type }} {
  var total = value;
  {% for bit in range(lanes.bit_length() - 1) %}
  total = {{ combine % ("subgroupShuffleXor(total, %du)" % 2 ** bit) }};
  {% endfor %}
  return total;
}
{% elif subgroup and lanes % subgroup == 0 %}
var<workgroup> {{ name }}_parts: array<{{ type }}, {{ threads // subgroup }}>;
{{ across(name ~ "_across", operation, subgroup, may_be_wider, type) }}

fn {{ name }}(value: {{ type }}, thread: u32) -> {{ type }} {
  var total = {{ name }}_across(value);
  if (thread % {{ subgroup }}u == 0u) { {{ name }}_parts[thread / {{ subgroup }}u] = total; }
  workgroupBarrier();
  let first_part = thread / {{ lanes }}u * {{ lanes // subgroup }}u;
  {% if operation == "sum" and 8 < lanes // subgroup <= subgroup %}
  let part = thread % {{ subgroup }}u;
  total = {{ name }}_across(select({{ type }}(), {{ name }}_parts[first_part + part % {{ lanes // subgroup }}u], part < {{ lanes // subgroup }}u));
  {% else %}
  total = {{ name }}_parts[first_part];
  {% for part in range(1, lanes // subgroup) %}
  total = {{ combine % (name ~ "_parts[first_part + %du]" % part) }};
  {% endfor %}
  {% endif %}
  return total;
}
{% else %}
{% set size = as_for or lanes %}
{% set leaders = 1 if size <= 8 else 4 if size <= 32 else 8 if size <= 96 else 16 %}
var<workgroup> {{ name }}_values: array<{{ type }}, {{ threads }}>;
var<workgroup> {{ name }}_parts: array<{{ type }}, {{ threads // lanes * leaders }}>;

fn {{ name }}(value: {{ type }}, thread: u32) -> {{ type }} {
  let lane = thread % {{ lanes }}u;
  let first_part = thread / {{ lanes }}u * {{ leaders }}u;
  {{ name }}_values[thread] = value;
  workgroupBarrier();
  var total = value;
  if (lane < {{ leaders }}u) {
    {% for step in range(leaders, lanes, leaders) %}
    if (lane < {{ lanes - step }}u) { total = {{ combine % (name ~ "_values[thread + %du]" % step) }}; }
    {% endfor %}
    {{ name }}_parts[first_part + lane] = total;
  }
  workgroupBarrier();
  total = {{ name }}_parts[first_part];
  {% for leader in range(1, leaders) %}
  total = {{ combine % (name ~ "_parts[first_part + %du]" % leader) }};
  {% endfor %}
  return total;
}
{% endif %}
{% endmacro %}
