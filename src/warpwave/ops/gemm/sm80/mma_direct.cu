// For few rows of x, where all that counts is how soon the weights arrive.
//
// A block computes BLOCK_M rows by BLOCK_N columns of the result. Its warps take turns along K, each
// with STEPS steps of loads in flight, and add up through shared memory in a fixed order.
// The weights fill the instruction's tall side and x its narrow side. Both go from global memory
// straight to registers: a dot product is indifferent to the order of its terms, so a lane's 16
// adjacent bytes can stand for whichever columns the instruction expects of that lane.
#include "../epilogue.h"
#include "ptx/mma.h"

constexpr int MAX_WARPS = 16;
constexpr int STEP_K = 4 * VECTOR;  // one load of a warp covers 8 rows of this many columns
constexpr int WARP_K = STEPS * STEP_K;
constexpr int A_LOADS = BLOCK_M / 8;
constexpr int B_LOADS = BLOCK_N / 8;
constexpr int B_MMAS = WW_CEIL_DIV(BLOCK_N, 16);
constexpr int PARTIAL_PITCH = BLOCK_N + 4;  // spreads a warp's stores over all banks
constexpr int PARTIAL_FLOATS = BLOCK_M * PARTIAL_PITCH;

// When the next launch may start.
enum PdlTrigger { AT_START, AFTER_WAIT, AFTER_MAINLOOP };

typedef float Accum[B_MMAS][A_LOADS][4];

// Rows past the end repeat the last one. Their sums are never stored.
template <int LOADS>
WW_FUNCTION void point_at_rows(const input_t *(&pointers)[LOADS], const input_t *matrix,
                               ww_i64 row_stride, int first, int rows) {
#pragma unroll
  for (int i = 0; i < LOADS; ++i)
    pointers[i] = computed_now(matrix + min(first + 8 * i, rows - 1) * row_stride);
}

template <int LOADS>
WW_FUNCTION void advance(const input_t *(&pointers)[LOADS], int columns) {
#pragma unroll
  for (int i = 0; i < LOADS; ++i) pointers[i] += columns;
}

WW_FUNCTION void multiply_step(Accum &accum, const Vector (&b_tile)[B_LOADS],
                               const Vector (&a_tile)[A_LOADS]) {
#pragma unroll
  for (int w = 0; w < 4; w += 2)
#pragma unroll
    for (int i = 0; i < B_MMAS; ++i) {
      // A block of 8 rows fills both halves of the instruction with them, and drops the second.
      const Vector &top = b_tile[2 * i], &bottom = b_tile[(2 * i + 1) % B_LOADS];
#pragma unroll
      for (int j = 0; j < A_LOADS; ++j)
        mma_sync(accum[i][j], top.word[w], bottom.word[w], top.word[w + 1], bottom.word[w + 1],
                 a_tile[j].word[w], a_tile[j].word[w + 1]);
    }
}

// Lays one warp's sums out like the result.
WW_FUNCTION void store_partial(float *partial, const Accum &accum) {
  float *corner = partial + threadIdx.x % 4 * 2 * PARTIAL_PITCH + threadIdx.x % WARP / 4;
#pragma unroll
  for (int i = 0; i < B_LOADS; ++i)
#pragma unroll
    for (int j = 0; j < A_LOADS; ++j)
#pragma unroll
      for (int row = 0; row < 2; ++row)
        corner[(8 * j + row) * PARTIAL_PITCH + 8 * i] = accum[i / 2][j][i % 2 * 2 + row];
}

// All loads first, then a tree: this is on the critical path of a kernel of two microseconds.
WW_FUNCTION float add_partials(const float *partial, int warps) {
  float terms[MAX_WARPS];
#pragma unroll
  for (int i = 0; i < MAX_WARPS; ++i) terms[i] = i < warps ? partial[i * PARTIAL_FLOATS] : 0.0f;
#pragma unroll
  for (int i = MAX_WARPS - 1; i > 0; --i) terms[(i - 1) / 2] += terms[i];
  return terms[0];
}

// NVRTC derives a thread's registers from the largest block, which is all that this bound is for.
extern "C" __global__ __launch_bounds__(65536 / REGISTERS / 128 * 128, 1) void gemm_mma_direct(
    const input_t *a, ww_i64 a_row_stride, const input_t *b, ww_i64 b_row_stride, int M, int N,
    int K, int prefetch_bytes, int pdl_trigger, EPILOGUE_PARAMETERS) {
  extern __shared__ float partials[];
  if (pdl_trigger == AT_START) pdl_launch_dependents();

  const int warps = blockDim.x / WARP, warp = threadIdx.x / WARP;
  // Blocks that share weights are neighbours, so that only one of them waits for memory.
  const ww_u32 row_tiles = WW_CEIL_DIV(M, BLOCK_M);
  const int first_m = blockIdx.x % row_tiles * BLOCK_M, first_n = blockIdx.x / row_tiles * BLOCK_N;

  // Addresses come first, while the kernel before this one still runs.
  const int lane_row = threadIdx.x % WARP / 4, lane_k = threadIdx.x % 4 * VECTOR;
  const int first_k = warp * WARP_K + lane_k, round_k = warps * WARP_K;
  const input_t *a_rows[A_LOADS], *b_rows[B_LOADS];
  point_at_rows(a_rows, a + first_k, a_row_stride, first_m + lane_row, M);
  point_at_rows(b_rows, b + first_k, b_row_stride, first_n + lane_row, N);

  const int tile_row = threadIdx.x / BLOCK_N, tile_column = threadIdx.x % BLOCK_N;
  const int column = first_n + tile_column, rows = column < N ? min(BLOCK_M, M - first_m) : 0;
  output_t *result = computed_now(out + (first_m + tile_row) * out_row_stride + column);

  if (prefetch_bytes && first_m == 0)
#pragma unroll 1
    for (int n = first_n + warp; n < min(first_n + BLOCK_N, N); n += warps)
      prefetch_span_to_l2(b + n * b_row_stride, prefetch_bytes);

  pdl_wait();
  if (pdl_trigger == AFTER_WAIT) pdl_launch_dependents();

  // Loaded now and first used at the end, so that it costs no trip to memory of its own.
  const input_t stored_bias = HAS_ADDEND ? bias[min(column, N - 1) * bias_stride] : 0;

  Accum accum = {};
#pragma unroll 1
  for (int left = K - warp * WARP_K; left > 0; left -= round_k) {
    Vector b_tile[STEPS][B_LOADS], a_tile[STEPS][A_LOADS];
#pragma unroll
    for (int step = 0; step < STEPS; ++step) {
      const bool inside = step * STEP_K < left - lane_k;
#pragma unroll
      for (int i = 0; i < B_LOADS; ++i)
        b_tile[step][i] = stream_or_zero(b_rows[i] + step * STEP_K, inside);
#pragma unroll
      for (int j = 0; j < A_LOADS; ++j)
        a_tile[step][j] = load_or_zero(a_rows[j] + step * STEP_K, inside);
    }
    __syncwarp();  // or the assembler saves registers by holding loads back behind the products
    advance(b_rows, round_k);
    advance(a_rows, round_k);
#pragma unroll
    for (int step = 0; step < STEPS; ++step) multiply_step(accum, b_tile[step], a_tile[step]);
  }
  if (pdl_trigger == AFTER_MAINLOOP) pdl_launch_dependents();

  store_partial(partials + warp * PARTIAL_FLOATS, accum);
  ww_barrier();
  const int pass_rows = blockDim.x / BLOCK_N;
#pragma unroll 1
  for (int row = tile_row; row < rows; row += pass_rows, result += pass_rows * out_row_stride) {
    const float sum = add_partials(partials + row * PARTIAL_PITCH + tile_column, warps);
    *result = WW_NARROW(OUTPUT, finish(sum, WW_WIDEN(INPUT, stored_bias)));
  }
}
