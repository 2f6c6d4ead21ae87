// IQ3_S: 256 weights as an f16 factor, a byte of index in the grid for each four weights, a ninth
// bit for each index, 32 bytes of signs, and a nibble of scale for each 32. The bytes of index and
// the signs move to the front, and the factor to the end.
{% from "common/signs.wgsl" import spread %}
{% from "quant/IQ3_XXS.wgsl" import indexes %}
{% set layout = {"block_weights": 256, "block_bytes": 110, "order": ((2, 66), (74, 106), (66, 74), (106, 110), (0, 2)), "extra_start": 96, "extra_bytes": 14, "zero": 16, "grid": "IQ3_S"} %}
{% macro decode(data) %}
{{ indexes(data) }}
  let ninth_bits = (select(extra[0], extra[1], pair >= 4u) >> (pair % 4u * 8u)) >> (second * 4u);
  index |= (vec4u(ninth_bits) << vec4u(8u, 7u, 6u, 5u)) & vec4u(256u);
  let sizes = vec4u(IQ3_S_grid(index.x), IQ3_S_grid(index.y), IQ3_S_grid(index.z), IQ3_S_grid(index.w));
  let signs = {{ data }}[body + 4u + pair / 4u][pair % 4u] >> (second * 16u);
  let negative = {{ spread("signs") }};
  let scale = half_value(extra[3]) * f32(1u + 2u * ((extra[2] >> (pair * 4u)) & 15u));
  // Every size is odd, so a change of sign flips all the other bits.
  return Run((sizes | vec4u(0x10101010u)) ^ (negative * 30u), scale, 16.0 * scale);
{% endmacro %}
