{# Follows every kernel. It declares the bindings, and for each one the functions that a kernel
   calls, so that no kernel knows how a tensor is typed, strided or offset:

     numbers     x(row, quad) -> vec4f, with zeros past the width; store_x(row, quad, value)
     quantized   w(row, run) -> Run, or the same as w_at(row, digits_of(run))
     BITS        x(row, word) -> vec4u; store_x(row, word, bits)
     KV8         x(row, quad) -> vec4f; store_x_bytes(row, quad, word); store_x_scales(row, pair, word)
     GRID        x(index) -> one or two words
     U32         a plain array
#}
{% macro store(b) %}
fn store_{{ b.name }}(row: u32, quad: u32, result: vec4f) { put_{{ b.name }}(row, quad, finish_{{ b.name }}(row, quad, result)); }

// The formulas that were folded into this kernel.
fn finish_{{ b.name }}(row: u32, quad: u32, result: vec4f) -> vec4f {
  var value = result;
  {% for expression in epilogues.get(b.name, ()) %}
  value = {{ expression }};
  {% endfor %}
  return value;
}

fn put_{{ b.name }}(row: u32, quad: u32, value: vec4f) {
  write_{{ b.name }}(row, quad, value);
  {% if b.name == "y" and "copy" in bindings | map(attribute="name") %}
  write_copy(row, quad, value);
  {% endif %}
}
{% endmacro %}

{# Where a row keeps its `quad`: see Storage.interleave. #}
{% macro interleaved(b, quad) -%}
{{ "%s %% %du * %du + %s / %du" % (quad, b.interleave, b.quads // b.interleave, quad, b.interleave) if b.interleave > 1 else quad }}
{%- endmacro %}

{# x_of(row, group, size, i) is x(row, group · size + i), without a division if `size` is its interleave. #}
{% macro grouped(b, start, line) %}
fn {{ b.name }}_of(row: u32, group: u32, size: u32, i: u32) -> vec4u {
  if (size == {{ b.interleave }}u) { return {{ b.name }}_data[{{ start }} + i * {{ line }}u + group]; }
  return {{ b.name }}(row, group * size + i);
}
{% endmacro %}

{% macro dense(b, type) %}
{% set size = b.layout.block_bytes %}
{% if b.whole_quads %}
{% set index = "%du + row * %du + %s" % (b.start // size // 4, b.stride // size // 4, interleaved(b, "quad")) %}
array<{{ type.quad_type }}>;
fn {{ b.name }}(row: u32, quad: u32) -> vec4f {
  let stored = {{ b.name }}_data[{{ index }}];
  return {{ type.unpack_quad }};
}
{% if b.writable %}
fn write_{{ b.name }}(row: u32, quad: u32, value: vec4f) {
  {{ b.name }}_data[{{ index }}] = {{ type.pack_quad }};
}
{% endif %}
{% else %}
{% set index = "%du + row * %du + 4u * quad + i" % (b.start // size, b.stride // size) %}
array<u32>;
fn {{ b.name }}(row: u32, quad: u32) -> vec4f {
  var value = vec4f();
  for (var i = 0u; i < 4u && 4u * quad + i < {{ b.width }}u; i++) {
    let index = {{ index }};
    let bits = {{ b.name }}_data[index / {{ 4 // size }}u] >> (index % {{ 4 // size }}u * 16u);
    value[i] = {{ type.unpack_one }};
  }
  return value;
}
{% if b.writable %}
const_assert {{ size }} == 4; // threads cannot share a word
fn write_{{ b.name }}(row: u32, quad: u32, value: vec4f) {
  for (var i = 0u; i < 4u && 4u * quad + i < {{ b.width }}u; i++) {
    {{ b.name }}_data[{{ index }}] = bitcast<u32>(value[i]);
  }
}
{% endif %}
{% endif %}
{% if b.writable %}
{{ store(b) }}
{% endif %}
{% endmacro %}

{% macro quantized(b, type) %}
{% set runs, words, slot = b.layout.block_weights // 16, b.layout.body_bytes // 16, b.layout.extra_slot %}
array<vec4u>;
fn {{ b.name }}(row: u32, run: u32) -> Run { return {{ b.name }}_at(row, digits_of(run)); }

fn {{ b.name }}_at(row: u32, digits: Digits) -> Run {
  let start = {{ b.start // 16 }}u + row * {{ b.stride // 16 }}u;
  {% if runs >= 8 %}
  let block = digits.eights / {{ runs // 8 }}u;
  let side = digits.eights % {{ runs // 8 }}u;
  let pair = 4u * side + 2u * digits.fours + digits.twos;
  {% else %}
  let pairs = 4u * digits.eights + 2u * digits.fours + digits.twos;
  let block = pairs / {{ runs // 2 }}u;
  let pair = pairs % {{ runs // 2 }}u;
  {% endif %}
  let second = digits.ones;
  let run = 2u * pair + second;
  let body = start + block * {{ words }}u;
  {% if slot %}
  let byte = block * {{ slot }}u;
  let word = start + {{ b.pieces // runs * words }}u + byte / 16u;
  let extra = array(
    {% for i in range(ceil_div(slot, 4)) %}
    {{ b.name }}_data[word][byte / 4u % 4u + {{ i }}u] >> (byte % 4u * 8u),
    {% endfor %}
  );
  {% endif %}
{{ type.decode(b.name ~ "_data") -}}
}
{% endmacro %}

{% macro bits(b) %}
{% set index = "%du + row * %du + %s" % (b.start // 16, b.stride // 16, interleaved(b, "word")) %}
array<vec4u>;
fn {{ b.name }}(row: u32, word: u32) -> vec4u { return {{ b.name }}_data[{{ index }}]; }
{{ grouped(b, "%du + row * %du" % (b.start // 16, b.stride // 16), b.quads // b.interleave) }}
{% if b.writable %}
fn store_{{ b.name }}(row: u32, word: u32, bits: vec4u) { {{ b.name }}_data[{{ index }}] = bits; }
{% endif %}
{% endmacro %}

{% macro grid(b) %}
{% set entry = "vec2u" if b.width == 2 else "u32" %}
array<{{ entry }}>;
fn {{ b.name }}(index: u32) -> {{ entry }} { return {{ b.name }}_data[index]; }
{% endmacro %}

{% macro kv8(b) %}
{% set start = "row * %du" % (b.stride // 4) %}
array<u32>;
fn {{ b.name }}(row: u32, quad: u32) -> vec4f {
  let scales = {{ b.name }}_data[{{ start }} + {{ b.quads }}u + quad / 16u];
  let bytes = vec4i(bitcast<i32>({{ b.name }}_data[{{ start }} + quad])) << vec4u(24u, 16u, 8u, 0u);
  return vec4f(bytes >> vec4u(24u)) * half_value(scales >> (quad / 8u % 2u * 16u));
}
{% if b.writable %}
fn store_{{ b.name }}_bytes(row: u32, quad: u32, word: u32) { {{ b.name }}_data[{{ start }} + quad] = word; }
fn store_{{ b.name }}_scales(row: u32, pair: u32, word: u32) { {{ b.name }}_data[{{ start }} + {{ b.quads }}u + pair] = word; }
{% endif %}
{% endmacro %}

{# One quad, which a thread stores and then reads back. #}
{% for b in bindings if b.space == "private" %}
var<private> {{ b.name }}_data: vec4f;
fn {{ b.name }}(row: u32, quad: u32) -> vec4f { return {{ b.name }}_data; }
fn write_{{ b.name }}(row: u32, quad: u32, value: vec4f) { {{ b.name }}_data = value; }
{{ store(b) }}
{% endfor %}

{# One row. Each interleaved line is a quad longer than it needs to be, which spreads them over the banks. #}
{% for b in bindings if b.space == "workgroup" %}
{% set line = b.quads // b.interleave + 1 %}
{% set index = "quad %% %du * %du + quad / %du" % (b.interleave, line, b.interleave) %}
{% set type = "vec4u" if b.dtype == "BITS" else "vec4f" %}
var<workgroup> {{ b.name }}_data: array<{{ type }}, {{ b.interleave * line }}>;
fn {{ b.name }}(row: u32, quad: u32) -> {{ type }} { return {{ b.name }}_data[{{ index }}]; }
fn store_{{ b.name }}(row: u32, quad: u32, value: {{ type }}) { {{ b.name }}_data[{{ index }}] = value; }
{{ grouped(b, "0u", line) if b.dtype == "BITS" }}
{% endfor %}

{% for b in bindings if b.space == "storage" %}
@group(0) @binding({{ loop.index0 }}) var<storage, {{ "read_write" if b.writable else "read" }}>
{% if b.dtype == "U32" %}
  {{ b.name }}: array<u32>;
const_assert {{ b.start }} == 0;
{% elif b.dtype == "BITS" %}
  {{ b.name }}_data: {{ bits(b) }}
{% elif b.dtype == "GRID" %}
  {{ b.name }}_data: {{ grid(b) }}
{% elif b.dtype == "KV8" %}
  {{ b.name }}_data: {{ kv8(b) }}
{% else %}
{% import "quant/" ~ b.dtype ~ ".wgsl" as type %}
  {{ b.name }}_data: {{ quantized(b, type) if b.layout.quantized else dense(b, type) }}
{% endif %}
{% endfor %}

{% if bindings | selectattr("layout.quantized") | list %}
{% include "common/run.wgsl" %}
{% endif %}

{% if has_formulas %}
{% include "elementwise/functions.wgsl" %}
{% endif %}

{% if packs or bindings | selectattr("writable") | selectattr("dtype", "in", ["F16", "KV8"]) | list %}
{% include "common/pack.wgsl" %}
{% endif %}
