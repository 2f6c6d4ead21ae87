
// A mat-vec sees one token's experts as one matrix: on top of each other, or if JOINS side by
// side, so that the sum along a row is also the weighted sum over the experts.
const JOINS = {{ part.joins | lower }};
const EXPERT_ROWS = {{ part.stack.rows }}u;
const EXPERT_CHUNKS = {{ w.pieces // runs if w.layout.quantized else w.pieces }}u;
const EXPERT_STRIDE = {{ part.stack.stride }}u; // rows of w from one expert to the next
const OWN_ROW = {{ part.stack.first_row }}u; // where this matrix starts in those
const FIRST_EXPERT = {{ part.stack.first_expert }}u;
const EXPERTS_HERE = {{ w.rows // part.stack.stride }}u; // any others lie in another buffer

struct Chosen {
  loaded: Chunk,
  weight: f32,
}

fn fetch(token: u32, rows: vec4u, chunk: u32) -> Chosen {
  let choice = {{ part.routes.name }}(token, select(rows.x / EXPERT_ROWS, chunk / EXPERT_CHUNKS, JOINS));
  let expert = u32(choice.x) - FIRST_EXPERT;
  let first_row = min(expert, EXPERTS_HERE - 1u) * EXPERT_STRIDE + OWN_ROW;
  let loaded = load(first_row + select(rows % EXPERT_ROWS, rows, JOINS), select(chunk, chunk % EXPERT_CHUNKS, JOINS));
  return Chosen(loaded, select(1.0, choice.y, JOINS) * f32(expert < EXPERTS_HERE));
}

fn add(sums: ptr<function, Sums>, fetched: Chosen, token: u32, chunk: u32) {
  (*sums)[0] = fma(plus_products(vec4f(), fetched.loaded, token, chunk), vec4f(fetched.weight), (*sums)[0]);
}
