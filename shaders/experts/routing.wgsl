{# Defines route(token, thread), in which one workgroup chooses a token's experts: each counts those
   that beat it. A slot of `routes` is a quad: the expert, its weight, and for the way back its
   share and a slope. #}
{% set slots = routes.quads %}
var<workgroup> keys: array<vec4u, {{ logits.quads }}>;
var<workgroup> chosen: array<u32, {{ slots }}>;
var<workgroup> terms: array<mat2x4f, {{ logits.quads }}>; // logits and scales, loaded before any wait

fn logistic(x: vec4f) -> vec4f {
  return 1.0 / (1.0 + exp(min(-x, vec4f(80.0))));
}

// Whole numbers in the order of the floats. Even with NaN, each slot then gets one expert.
fn keys_of(token: u32, quad: u32) -> vec4u {
  let bits = bitcast<vec4u>({{ "logistic(logits(token, quad)) + bias(0u, quad)" if bias is defined else "logits(token, quad)" }});
  let ordered = select(bits | vec4u(0x80000000u), ~bits, bits >= vec4u(0x80000000u));
  return select(vec4u(), max(ordered, vec4u(1u)), 4u * quad + vec4u(0u, 1u, 2u, 3u) < vec4u({{ logits.width }}u));
}

fn logit(slot: u32) -> f32 {
  return terms[chosen[slot] / 4u][0][chosen[slot] % 4u];
}

fn score(slot: u32) -> f32 {
  return {{ "logistic(vec4f(logit(slot))).x" if by_sigmoid else "exp(max(logit(slot) - logit(0u), -80.0))" }};
}

fn route(token: u32, thread: u32) {
  for (var quad = thread; quad < {{ logits.quads }}u; quad += {{ threads }}u) {
    keys[quad] = keys_of(token, quad);
    terms[quad] = mat2x4f(logits(token, quad), {{ "scales(0u, quad)" if scales is defined else "vec4f(1.0)" }});
  }
  workgroupBarrier();
  for (var expert = thread; expert < {{ logits.width }}u; expert += {{ threads }}u) {
    let own = vec4u(keys[expert / 4u][expert % 4u]);
    // Among equals the earlier wins, so one less will do for those in earlier quads.
    let is_earlier = vec4u(0u, 1u, 2u, 3u) < vec4u(expert % 4u);
    var beaten = vec4u(is_earlier & (keys[expert / 4u] == own));
    for (var quad = 0u; quad < {{ logits.quads }}u; quad++) {
      beaten += vec4u(keys[quad] > vec4u(own.x - u32(quad < expert / 4u)));
    }
    let rank = beaten.x + beaten.y + beaten.z + beaten.w;
    if (rank < {{ slots }}u) { chosen[rank] = expert; }
  }
  workgroupBarrier();
  for (var slot = thread; slot < {{ slots }}u; slot += {{ threads }}u) {
    let expert = chosen[slot];
    let share = score(slot) / ({% for other in range(slots) %}{{ " + " if other }}score({{ other }}u){% endfor %});
    let weight = share * terms[expert / 4u][1][expert % 4u];
    store_routes(token, slot, vec4f(f32(expert), weight, share, {{ "1.0 - score(slot)" if by_sigmoid else "1.0" }}));
  }
}
