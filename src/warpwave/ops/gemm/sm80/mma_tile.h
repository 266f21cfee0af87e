// One tile of a 16-bit GEMM on the tensor cores of sm_80 and newer.
//
// A block multiplies BLOCK_M rows of A by BLOCK_N rows of B, and its WARPS_M by WARPS_N warps a
// rectangle each. K-tiles of 64 columns pass through STAGES pipeline stages in shared memory.
// `cp.async` runs STAGES - 1 k-tiles ahead of the MMAs, and `ldmatrix` one step ahead.
#pragma once
#include "ptx/async_copy.h"
#include "../grouped/row_tiles.h"
#include "mma_stores.h"

constexpr int THREADS = WARPS_M * WARPS_N * WARP;
constexpr int BLOCK_K = 64;
constexpr int STEPS = BLOCK_K / 16;
constexpr int ROW_VECTORS = BLOCK_K / VECTOR;
constexpr int ROW_BYTES = 16 * ROW_VECTORS;
constexpr int PASS_ROWS = THREADS / ROW_VECTORS;  // that the block copies at once
constexpr int A_BYTES = BLOCK_M * ROW_BYTES;  // a stage holds A, then B
constexpr int GROUP_M = 8;

// A warp's operands for one step of 16 columns, 16 rows to a Vector.
struct Fragments {
  Vector a[WARP_M / 16], b[WARP_N / 16];
};

// Grouped rasterisation: blocks go down GROUP_M tiles before they move right, so those that run
// together share both operands in L2.
WW_FUNCTION Coord tile_of_block(int block, int M, int N) {
  const int group_blocks = GROUP_M * WW_CEIL_DIV(N, OUT_COLUMNS(BLOCK_N));
  const int top = block / group_blocks * GROUP_M, within = block % group_blocks;
  const int height = min(GROUP_M, WW_CEIL_DIV(M, BLOCK_M) - top);
  return {(top + within % height) * BLOCK_M, within / height * OUT_COLUMNS(BLOCK_N)};
}

// The same vector of 8 consecutive rows lands in 8 different groups of banks.
WW_FUNCTION ww_u32 swizzled(int row, int vector) {
  return row * ROW_BYTES + (vector ^ (row & 7)) * 16;
}

// `k_tile` points at the first element. What lies beyond `rows` or `columns` becomes zero.
template <int ROWS>
WW_FUNCTION void copy_k_tile(ww_u32 buffer, const input_t *k_tile, ww_i64 row_stride, int rows,
                             int columns) {
  const int row = threadIdx.x / ROW_VECTORS, vector = threadIdx.x % ROW_VECTORS;
  const input_t *source = k_tile + row * row_stride + vector * VECTOR;
#pragma unroll
  for (int below = 0; below < ROWS; below += PASS_ROWS, source += PASS_ROWS * row_stride)
    cp_async<16>(buffer + swizzled(row, vector) + below * ROW_BYTES, source,
                 row + below < rows && vector * VECTOR < columns ? 16 : 0);
}

// The same for a GATED B. Groups of 8 gate rows and 8 up rows alternate in the stage, which puts a
// gate and its up in one lane's accumulators.
WW_FUNCTION void copy_gated_k_tile(ww_u32 buffer, const input_t *gates, ww_i64 row_stride, int N,
                                   int rows, int columns) {
  const int row = threadIdx.x / ROW_VECTORS, vector = threadIdx.x % ROW_VECTORS;
  const int n = row / 16 * 8 + row % 8;
  const input_t *source = gates + (row / 8 % 2 * N + n) * row_stride + vector * VECTOR;
#pragma unroll
  for (int below = 0; below < BLOCK_N; below += PASS_ROWS, source += PASS_ROWS / 2 * row_stride)
    cp_async<16>(buffer + swizzled(row, vector) + below * ROW_BYTES, source,
                 n + below / 2 < rows && vector * VECTOR < columns ? 16 : 0);
}

// Which row of B a row of the stage holds, in that order. Those past the end repeat the last one.
WW_FUNCTION int b_row_of(int row, int first_n, int N) {
  return (GATED && row & 8 ? N : 0) + min(first_n + (GATED ? row / 16 * 8 + row % 8 : row), N - 1);
}

// These two copy the k-tile from column k on, of an operand with contiguous rows.
WW_FUNCTION void copy_b(ww_u32 buffer, const input_t *b, ww_i64 row_stride, int N, int K, int first_n, int k) {
  const input_t *const b_tile = b + first_n * row_stride + k;
  if (GATED) copy_gated_k_tile(buffer + A_BYTES, b_tile, row_stride, N, N - first_n, K - k);
  else copy_k_tile<BLOCK_N>(buffer + A_BYTES, b_tile, row_stride, N - first_n, K - k);
}

WW_FUNCTION void copy_a(ww_u32 buffer, const input_t *a, ww_i64 row_stride, int M, int K, int first_m, int k) {
  copy_k_tile<BLOCK_M>(buffer, a + first_m * row_stride + k, row_stride, M - first_m, K - k);
}

// The rows of a GROUPED A that a thread copies from, which may lie anywhere.
struct GatheredRows {
  const input_t *starts[BLOCK_M / PASS_ROWS];
  int row = threadIdx.x / ROW_VECTORS, vector = threadIdx.x % ROW_VECTORS;

  __device__ GatheredRows(const input_t *a, ww_i64 row_stride, Grouping groups, int first_m, int M) {
    WW_UNROLLED(pass, BLOCK_M / PASS_ROWS)
      starts[pass] = a + source_row(groups, min(first_m + row + pass * PASS_ROWS, M - 1)) * row_stride + vector * VECTOR;
  }

  __device__ void copy(ww_u32 buffer, int rows, int K, int k) const {
    WW_UNROLLED(pass, BLOCK_M / PASS_ROWS)
      cp_async<16>(buffer + swizzled(row, vector) + pass * PASS_ROWS * ROW_BYTES, starts[pass] + k,
                   row + pass * PASS_ROWS < rows && k + vector * VECTOR < K ? 16 : 0);
  }
};

// An MN-major k-tile is stored as its transpose, in panels of 64 of the operand's rows.
WW_FUNCTION ww_u32 transposed_at(int row, int k) {
  return row / BLOCK_K * BLOCK_K * ROW_BYTES + swizzled(k, row % BLOCK_K / VECTOR);
}

// As copy_k_tile, for an operand with contiguous columns. ROWS is 64, 128 or 256.
template <int ROWS>
WW_FUNCTION void copy_transposed_k_tile(ww_u32 buffer, const input_t *k_tile, ww_i64 k_stride, int rows, int columns) {
  constexpr int LINE_VECTORS = ROWS / VECTOR, PASS_LINES = THREADS / LINE_VECTORS;
  const int k = threadIdx.x / LINE_VECTORS, row = threadIdx.x % LINE_VECTORS * VECTOR;
  const int valid = min(max(rows - row, 0), VECTOR) * sizeof(input_t);
  const input_t *source = k_tile + k * k_stride + row;
#pragma unroll
  for (int later = 0; later < BLOCK_K; later += PASS_LINES, source += PASS_LINES * k_stride)
    cp_async<16>(buffer + transposed_at(row, k + later), source, k + later < columns ? valid : 0);
}

// A warp's COUNT fragments of 16 rows for one step. The four matrices of each go down first for A, as
// a0 to a3, and right first for B, as b0 and b1.
template <bool IS_A, bool K_MAJOR, int COUNT>
WW_FUNCTION void load_operand(Vector (&into)[COUNT], ww_u32 k_tile, int first_row, int step) {
  const int lane = threadIdx.x % WARP, down = IS_A ? lane / 8 % 2 : lane / 16, right = IS_A ? lane / 16 : lane / 8 % 2;
  const ww_u32 first = k_tile + swizzled(first_row + 8 * down + lane % 8, 2 * step + right);
  const ww_u32 turned = transposed_at(first_row + 8 * down, 8 * right + lane % 8);
  // A warp's rows lie in one panel and start at a multiple of their count, so their vectors differ by XOR.
  WW_UNROLLED(i, COUNT)
    into[i] = K_MAJOR ? ldmatrix_x4(first + 16 * i * ROW_BYTES)
                      : ldmatrix_x4<true>(k_tile + (turned ^ 32 * i) + 16 * step * ROW_BYTES);
}

// What a warp does with a stage. Quantised operands override parts of it.
template <bool A_IS_K_MAJOR = true, bool B_IS_K_MAJOR = true> struct DenseMma {
  static constexpr int STAGE_BYTES = A_BYTES + BLOCK_N * ROW_BYTES;

  WW_FUNCTION void load(Fragments &into, ww_u32 buffer, Coord warp, int step) {
    load_operand<true, A_IS_K_MAJOR>(into.a, buffer, warp.m, step);
    load_operand<false, B_IS_K_MAJOR>(into.b, buffer + A_BYTES, warp.n, step);
  }

  // Before the loads of that step of the k-tile from column k on. The last step has the barrier.
  __device__ void begin(int step, int k) {}

  __device__ void multiply(Accum &accum, const Fragments &fragments, Coord warp, int step, int k) {
    WW_UNROLLED(i, WARP_M / 16) WW_UNROLLED(j, WARP_N / 8) {
      const ww_u32 *a = fragments.a[i].word, *b = fragments.b[j / 2].word + j % 2 * 2;
      mma_sync(accum[i][j], a[0], a[1], a[2], a[3], b[0], b[1]);
    }
  }
};

// With split-K, moves `e` to the partial accumulators of a part, and returns that part's columns.
WW_FUNCTION int enter_part(Epilogue &e, int part, int split_size, int K) {
  e.out += (ww_i64)part * e.M * e.N;
  return (int)min((ww_i64)split_size, K - (ww_i64)part * split_size);
}

// `copy(buffer, k)` starts this thread's copies of the k-tile from column k on.
template <class Copier, class Mma = DenseMma<>>
WW_FUNCTION void compute_tile(Coord tile, int K, Copier copy, const Epilogue &epilogue, bool out_aligned, Mma mma = {}) {
  extern __shared__ __align__(128) char stages[];
  const int warp_index = ww_thread() / WARP;
  const Coord warp = {warp_index / WARPS_N * WARP_M, warp_index % WARPS_N * WARP_N};
  const auto buffer = [&](int stage) { return shared_address(stages) + stage * Mma::STAGE_BYTES; };
  // Past the end of K the group is empty, which keeps the count of pending groups the same.
  const auto start_copies = [&](int stage, int k) {
    if (k < K) copy(buffer(stage), k);
    cp_async_commit();
  };

  pdl_wait();
#pragma unroll
  for (int stage = 0; stage < STAGES - 1; ++stage) start_copies(stage, stage * BLOCK_K);
  cp_async_wait<STAGES - 2>();
  ww_barrier();

  Accum accum = {};
  Fragments fragments[2];
  int current = 0, vacant = STAGES - 1;
  mma.load(fragments[0], buffer(current), warp, 0);
#pragma unroll 1
  for (int k = 0; k < K; k += BLOCK_K) {
#pragma unroll
    for (int step = 0; step < STEPS; ++step) {
      mma.begin(step, k);
      if (step == STEPS - 1) {
        // One barrier says both that the next k-tile is there and that all have read this one.
        cp_async_wait<STAGES - 2>();
        ww_barrier();
        vacant = current;
        current = current == STAGES - 1 ? 0 : current + 1;
      }
      // The very last of these loads reads a stale buffer, and is not used.
      mma.load(fragments[(step + 1) % 2], buffer(current), warp, (step + 1) % STEPS);
      if (step == 0) start_copies(vacant, k + (STAGES - 1) * BLOCK_K);
      mma.multiply(accum, fragments[step % 2], warp, step, k);
    }
  }
  pdl_launch_dependents();
  store_accum(epilogue, accum, {tile.m + warp.m, tile.n + OUT_COLUMNS(warp.n)}, out_aligned);
}
