{# Lets a mat-vec see one token's experts as one matrix: on top of each other, or if `joins` side
   by side, so that the sum along a row is also the weighted sum over the experts. This defines
   chosenN(token, rows, piece) in place of fetchN, and weightN, the factor of what that fetches. #}
{% macro chosen_functions(p, part, share, runs) %}
{% set stack, w = part.stack, part.w %}
{% set pieces = w.pieces // runs if w.layout.quantized else w.pieces %}
{% set count = w.rows // stack.stride %}
fn route{{ p }}(token: u32, rows: vec4u, piece: u32) -> vec4f {
  return {{ part.routes.name }}(token, {{ "piece / %du" % pieces if part.joins else "rows.x / %du" % stack.rows }});
}

fn chosen{{ p }}(token: u32, rows: vec4u, piece: u32) -> {{ "array<Run, %d>" % (share * runs) if w.layout.quantized else "mat4x4f" }} {
  let expert = min(u32(route{{ p }}(token, rows, piece).x) - {{ stack.first_expert }}u, {{ count - 1 }}u);
  let first_row = expert * {{ stack.stride }}u + {{ stack.first_row }}u;
  return fetch{{ p }}({{ "first_row + rows, piece %% %du" % pieces if part.joins else "first_row + rows %% %du, piece" % stack.rows }});
}

// An expert in another buffer counts for nothing here.
fn weight{{ p }}(token: u32, rows: vec4u, piece: u32) -> f32 {
  let route = route{{ p }}(token, rows, piece);
  return {{ "route.y" if part.joins else "1.0" }}{{ " * f32(u32(route.x) - %du < %du)" % (stack.first_expert, count) if count < stack.experts }};
}
{% endmacro %}
