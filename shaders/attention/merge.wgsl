// Joins attention that was split over the keys: each split counts by its share of the softmax.
// x is [rows, heads, splits, size]. `softmax` holds each split's largest score and its sum of
// exponentials. Splits that were dealt no tile of keys have written nothing.
const THREADS = {{ threads }}u;
const LANES = {{ lanes }}u; // threads that share a quad of y
const SPLITS = {{ splits }}u;
const TILE = {{ tile }}u;
const QUADS = {{ head_size // 4 }}u; // of a head
const ROW_QUADS = {{ y.quads }}u;
const ACROSS = THREADS / LANES;
const OWN = (SPLITS + LANES - 1u) / LANES; // splits in each thread
{% include "attention/span.wgsl" %}

var<workgroup> sums: array<vec4f, THREADS>;
var<workgroup> totals: array<vec2f, THREADS>;

@compute @workgroup_size(THREADS)
fn main(
  @builtin(workgroup_id) group: vec3u,
  @builtin(local_invocation_index) thread: u32,
) {
  let quad = group.x * ACROSS + thread % ACROSS;
  let first = min(quad, ROW_QUADS - 1u) / QUADS * SPLITS;
  let last_split = min((last_key(group.y) - first_key(group.y)) / TILE, SPLITS - 1u);
  var peak = -1e30f;
  var parts: array<vec4f, OWN>;
  var values: array<vec4f, OWN>;
  for (var i = 0u; i < OWN; i++) { // unroll
    let split = first + min(i * LANES + thread / ACROSS, last_split);
    parts[i] = softmax(group.y, split);
    values[i] = x(group.y, split * QUADS + quad % QUADS);
    peak = max(peak, parts[i].x);
  }
  var total = 0.0;
  var sum = vec4f();
  for (var i = 0u; i < OWN; i++) { // unroll
    let share = select(0.0, parts[i].y * exp(parts[i].x - peak), i * LANES + thread / ACROSS <= last_split);
    total += share;
    sum += share * values[i];
  }
  sums[thread] = sum;
  totals[thread] = vec2f(peak, total);
  workgroupBarrier();

  if (thread >= ACROSS || quad >= ROW_QUADS) { return; }
  for (var lane = 1u; lane < LANES; lane++) { peak = max(peak, totals[thread + lane * ACROSS].x); }
  total = 0.0;
  sum = vec4f();
  for (var lane = 0u; lane < LANES; lane++) {
    let other = thread + lane * ACROSS;
    let fade = exp(totals[other].x - peak);
    total += fade * totals[other].y;
    sum += fade * sums[other];
  }
  store_y(group.y, quad, sum / total);
}
