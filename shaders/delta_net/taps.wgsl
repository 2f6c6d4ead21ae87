{# Defines convolved(way, origin, row, quad, stores): silu(each channel's last four inputs · its four
   taps), for a `row` of the span that starts at `origin`. The three inputs before that come from a
   slot of `history`, to which one caller `stores`. LFM2 has three taps, and no SiLU. #}
const BEFORE = {{ taps.width - 1 }}u;

// The span's input `row` − BEFORE.
fn earlier(way: Route, origin: u32, row: u32, quad: u32) -> vec4f {
  // Without branches, all the loads travel together.
  let has_slot = way.source != NO_SLOT;
  let kept = history(select(0u, way.source, has_slot), (way.replayed + min(row, BEFORE - 1u)) * {{ x.quads }}u + quad);
  return select(select(vec4f(), kept, has_slot), x(origin + max(row, BEFORE) - BEFORE, quad), row >= BEFORE);
}

fn convolved(way: Route, origin: u32, row: u32, quad: u32, stores: bool) -> vec4f {
  let w = transpose(mat4x4f(taps(4u * quad, 0u), taps(4u * quad + 1u, 0u), taps(4u * quad + 2u, 0u), taps(4u * quad + 3u, 0u)));
  var inputs = mat4x4f();
  var sum = vec4f();
  for (var tap = 0u; tap <= BEFORE; tap++) {
    inputs[tap] = earlier(way, origin, row + tap, quad);
    sum = fma(w[tap], inputs[tap], sum);
  }
  let slot = slot_after(way, row + 1u);
  if (stores && slot != NO_SLOT) {
    for (var back = 0u; back < BEFORE; back++) { store_history(slot, back * {{ x.quads }}u + quad, inputs[back + 1u]); }
  }
  if (stores && row >= sure_rows(way)) { // a drafted row's note is its input
    store_history(way.last, (BEFORE + row - sure_rows(way)) * {{ x.quads }}u + quad, inputs[BEFORE]);
  }
  return {{ "sum / (1.0 + exp(min(-sum, vec4f(80.0))))" if silu else "sum" }};
}
