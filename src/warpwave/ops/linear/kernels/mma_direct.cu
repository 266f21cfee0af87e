// linear for few rows of x, where all that counts is how soon the weights arrive.
//
// A block computes TILE_M rows by TILE_N columns of the result. Its warps take turns along K, each
// with STEPS steps of loads in flight, and add up through shared memory in a fixed order.
// The weights fill the instruction's tall side and x its narrow side. Both go from global memory
// straight to registers: a dot product is indifferent to the order of its terms, so a lane's 16
// adjacent bytes can stand for whichever columns the instruction expects of that lane.
#include "epilogue.h"
#include "mma_ptx.h"

constexpr int MAX_THREADS = 512;
constexpr int WARP_MULTIPLE = 4;      // of a block's number of warps
constexpr int STEP_K = 4 * VECTOR;    // one load of a warp covers 8 rows of this many columns
constexpr int TURN_K = STEPS * STEP_K;
constexpr int X_LOADS = TILE_M / 8;
constexpr int WEIGHT_LOADS = TILE_N / 8;
constexpr int WEIGHT_TILES = WW_CEIL_DIV(TILE_N, 16);
constexpr int PARTIAL_PITCH = TILE_N + 4;  // spreads a warp's stores over all banks
constexpr int PARTIAL_FLOATS = TILE_M * PARTIAL_PITCH;

// When the next launch may start.
enum Release { AT_START, AFTER_WAIT, AFTER_PRODUCTS };

typedef float Sums[WEIGHT_TILES][X_LOADS][4];

// Rows past the end repeat the last one. Their sums are never stored.
template <int LOADS>
WW_FUNCTION void point_at_rows(const input_t *(&pointers)[LOADS], const input_t *matrix,
                               ww_i64 pitch, int first, int rows) {
#pragma unroll
  for (int i = 0; i < LOADS; ++i) pointers[i] = matrix + min(first + 8 * i, rows - 1) * pitch;
}

WW_FUNCTION void multiply_step(Sums &sums, const Vector (&weights)[WEIGHT_LOADS],
                               const Vector (&xs)[X_LOADS]) {
#pragma unroll
  for (int w = 0; w < 4; w += 2)
#pragma unroll
    for (int i = 0; i < WEIGHT_TILES; ++i) {
      // A block of 8 rows fills both halves of the instruction with them, and drops the second.
      const Vector &top = weights[2 * i], &bottom = weights[(2 * i + 1) % WEIGHT_LOADS];
#pragma unroll
      for (int j = 0; j < X_LOADS; ++j)
        multiply_add(sums[i][j], top.word[w], bottom.word[w], top.word[w + 1], bottom.word[w + 1],
                     xs[j].word[w], xs[j].word[w + 1]);
    }
}

// Lays one warp's sums out like the result.
WW_FUNCTION void store_partial(float *partial, const Sums &sums, int lane) {
  float *corner = partial + lane % 4 * 2 * PARTIAL_PITCH + lane / 4;
#pragma unroll
  for (int i = 0; i < WEIGHT_LOADS; ++i)
#pragma unroll
    for (int j = 0; j < X_LOADS; ++j)
#pragma unroll
      for (int row = 0; row < 2; ++row)
        corner[(8 * j + row) * PARTIAL_PITCH + 8 * i] = sums[i / 2][j][i % 2 * 2 + row];
}

WW_FUNCTION float add_partials(const float *partial, int warps) {
  float sum = 0.0f;
#pragma unroll
  for (int warp = 0; warp < MAX_THREADS / WARP; ++warp)
    if (warp / WARP_MULTIPLE * WARP_MULTIPLE < warps) sum += partial[warp * PARTIAL_FLOATS];
  return sum;
}

extern "C" __global__ __launch_bounds__(MAX_THREADS, 65536 / MAX_THREADS / REGISTERS) void
linear_mma_direct(const input_t *x, ww_i64 x_pitch, const input_t *weight, ww_i64 weight_pitch,
                  int M, int N, int K, int prefetch_bytes, int release, EPILOGUE_PARAMETERS) {
  extern __shared__ float partials[];
  if (release == AT_START) release_next_kernel();

  const int threads = blockDim.x, warps = threads / WARP;
  const int warp = ww_thread() / WARP, lane = ww_thread() % WARP;
  // Blocks that share weights are neighbours, so that only one of them waits for memory.
  const ww_u32 row_tiles = WW_CEIL_DIV(M, TILE_M);
  const int first_m = ww_block() % row_tiles * TILE_M, first_n = ww_block() / row_tiles * TILE_N;

  if (prefetch_bytes && first_m == 0)
#pragma unroll 1
    for (int n = first_n + warp; n < min(first_n + TILE_N, N); n += warps)
      prefetch_span_to_l2(weight + n * weight_pitch, prefetch_bytes);

  const int lane_k = lane % 4 * VECTOR;
  const input_t *x_rows[X_LOADS], *weight_rows[WEIGHT_LOADS];
  point_at_rows(x_rows, x + lane_k, x_pitch, first_m + lane / 4, M);
  point_at_rows(weight_rows, weight + lane_k, weight_pitch, first_n + lane / 4, N);

  wait_for_previous_kernel();
  if (release == AFTER_WAIT) release_next_kernel();

  // Loaded now and first used at the end, so that it costs no trip to memory of its own.
  const int column = first_n + ww_thread() % TILE_N;
  const input_t stored_bias = HAS_BIAS ? bias[min(column, N - 1) * bias_step] : 0;

  Sums sums = {};
#pragma unroll 1
  for (int turn = warp * TURN_K; turn < K; turn += warps * TURN_K) {
    Vector weights[STEPS][WEIGHT_LOADS], xs[STEPS][X_LOADS];
#pragma unroll
    for (int step = 0; step < STEPS; ++step) {
      const bool inside = turn + lane_k + step * STEP_K < K;
#pragma unroll
      for (int i = 0; i < WEIGHT_LOADS; ++i)
        weights[step][i] = stream_or_zero(weight_rows[i] + turn + step * STEP_K, inside);
#pragma unroll
      for (int j = 0; j < X_LOADS; ++j)
        xs[step][j] = load_or_zero(x_rows[j] + turn + step * STEP_K, inside);
    }
#pragma unroll
    for (int step = 0; step < STEPS; ++step) multiply_step(sums, weights[step], xs[step]);
  }
  if (release == AFTER_PRODUCTS) release_next_kernel();

  store_partial(partials + warp * PARTIAL_FLOATS, sums, lane);
  ww_barrier();
  if (column >= N) return;
#pragma unroll 1
  for (int row = ww_thread() / TILE_N; row < min(TILE_M, M - first_m); row += threads / TILE_N) {
    const float sum = add_partials(partials + row * PARTIAL_PITCH + ww_thread() % TILE_N, warps);
    out[(first_m + row) * out_pitch + column] =
        WW_NARROW(OUTPUT, finish(sum, WW_WIDEN(INPUT, stored_bias)));
  }
}
