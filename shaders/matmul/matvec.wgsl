// y[m, n] = x[m, k] · w[n, k]ᵀ for a few rows m, where the time goes to reading w.
// A team of threads makes four neighbouring numbers of y, from four rows of w.
// Grid y takes x in parts of X_ROWS. Only LANES and RUNS decide the order of a sum.
{{ "enable subgroups;" if subgroup }}

const LANES = {{ lanes }}u; // threads that read along one row of w
const W_ROWS = {{ w_rows }}u; // of its team's four rows, how many a thread reads
const RUNS = {{ runs }}u; // of 16 quantized weights, that it takes from each row in a turn
const TEAMS = {{ teams }}u; // in a workgroup
const X_ROWS = {{ x_rows }}u; // that share each reading of w
const AHEAD = {{ ahead }}u; // 1 if the first turn's loads start before the prologue
const TEAM = LANES * 4u / W_ROWS;
const ACROSS = {{ groups_across }}u; // workgroups along grid x

alias Sums = array<vec4f, X_ROWS>;

{% include "matvec/parts.wgsl" %}

@compute @workgroup_size(TEAM * TEAMS)
fn main(@builtin(workgroup_id) group: vec3u, ids: Ids) {
  multiply_parts(group.z * ACROSS + group.x, {{ "group.y * X_ROWS" if parts[0].y.rows > x_rows else "0u" }}, thread_of(ids));
}
