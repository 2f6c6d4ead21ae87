// MXFP4: 32 weights as a byte of exponent and 16 bytes, whose low nibbles come first. A nibble's
// top bit is its sign, and the other three pick 0, 1, 2, 3, 4, 6, 8 or 12.
{% from "common/signs.wgsl" import signed %}
{% set layout = {"block_weights": 32, "block_bytes": 17, "extra_start": 0, "extra_bytes": 1, "zero": 16} %}
{% macro decode(data) %}
  let nibbles = {{ data }}[body] >> vec4u(4u * run);
  let past_four = nibbles & (bit_field(nibbles, 2u, 1u) * 3u);
  let twelves = past_four & (past_four << vec4u(1u));
  let sizes = bit_field(nibbles, 0u, 3u) + past_four + twelves;
  let negative = bit_field(nibbles, 3u, 1u);
  let scale = bitcast<f32>((max(extra[0] & 255u, 1u) - 1u) << 23u); // 2^(exponent − 128), or 0 if subnormal
  return Run({{ signed("sizes", "negative", layout.zero) }}, scale, 16.0 * scale);
{% endmacro %}
