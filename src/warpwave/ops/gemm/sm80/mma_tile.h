// One tile of a 16-bit product on the tensor cores of sm_80 and newer.
//
// A block computes BLOCK_M by BLOCK_N of the result, and its 2 by WARPS_N warps a rectangle each.
// Slices of 64 columns of both operands pass through a ring of STAGES buffers in shared memory.
// Copies run STAGES - 1 slices ahead of the products, and loads into registers one step ahead.
#pragma once
#include "ptx/async_copy.h"
#include "../epilogue.h"
#include "ptx/mma.h"

constexpr int WARPS_M = 2;
constexpr int THREADS = WARPS_M * WARPS_N * WARP;
constexpr int WARP_M = BLOCK_M / WARPS_M, WARP_N = BLOCK_N / WARPS_N;
constexpr int BLOCK_K = 64;
constexpr int STEPS = BLOCK_K / 16;
constexpr int ROW_VECTORS = BLOCK_K / VECTOR;
constexpr int ROW_BYTES = 16 * ROW_VECTORS;
constexpr int PASS_ROWS = THREADS / ROW_VECTORS;  // that the block copies at once
constexpr int A_BYTES = BLOCK_M * ROW_BYTES;  // a buffer holds x, then the weights
constexpr int STAGE_BYTES = (BLOCK_M + BLOCK_N) * ROW_BYTES;
constexpr int GROUP_M = 8;

typedef float Accum[WARP_M / 16][WARP_N / 8][4];

// A warp's operands for one step of 16 columns, 16 rows to a Vector.
struct Fragments {
  Vector a[WARP_M / 16], b[WARP_N / 16];
};

struct Coord {
  int m, n;
};

// Blocks go down a band of tiles before they move right, so those that run together share both
// operands in L2.
WW_FUNCTION Coord tile_of_block(int block, int M, int N) {
  const int group_blocks = GROUP_M * WW_CEIL_DIV(N, BLOCK_N);
  const int top = block / group_blocks * GROUP_M, within = block % group_blocks;
  const int height = min(GROUP_M, WW_CEIL_DIV(M, BLOCK_M) - top);
  return {(top + within % height) * BLOCK_M, within / height * BLOCK_N};
}

// The same vector of 8 consecutive rows lands in 8 different groups of banks.
WW_FUNCTION ww_u32 swizzled(int row, int vector) {
  return row * ROW_BYTES + (vector ^ (row & 7)) * 16;
}

// `slice` points at the first element. What lies beyond `rows` or `columns` becomes zero.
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

WW_FUNCTION void load_fragments(Fragments &into, ww_u32 buffer, Coord warp, int step) {
  const int lane = threadIdx.x % WARP;
  // The four matrices of x go down first, as a0 to a3. The weights' go right first, as b0 and b1.
  const ww_u32 a = buffer + swizzled(warp.m + lane % 16, 2 * step + lane / 16);
  const ww_u32 b =
      buffer + A_BYTES + swizzled(warp.n + lane / 16 * 8 + lane % 8, 2 * step + lane / 8 % 2);
#pragma unroll
  for (int i = 0; i < WARP_M / 16; ++i) into.a[i] = ldmatrix_x4(a + 16 * i * ROW_BYTES);
#pragma unroll
  for (int j = 0; j < WARP_N / 16; ++j) into.b[j] = ldmatrix_x4(b + 16 * j * ROW_BYTES);
}

WW_FUNCTION void multiply_step(Accum &accum, const Fragments &fragments) {
#pragma unroll
  for (int i = 0; i < WARP_M / 16; ++i)
#pragma unroll
    for (int j = 0; j < WARP_N / 8; ++j) {
      const ww_u32 *a = fragments.a[i].word, *b = fragments.b[j / 2].word + j % 2 * 2;
      mma_sync(accum[i][j], a[0], a[1], a[2], a[3], b[0], b[1]);
    }
}

struct alignas(2 * sizeof(output_t)) OutputPair {
  output_t left, right;
};

// `first` is where the warp's rectangle starts in the result. One that IS_WHOLE needs no checks.
template <bool IS_WHOLE>
WW_FUNCTION void store_accum(const Accum &accum, Coord first, int M, int N, bool out_aligned,
                             EPILOGUE_PARAMETERS) {
  const int lane = threadIdx.x % WARP;
#pragma unroll
  for (int j = 0; j < WARP_N / 8; ++j) {
    const int column = first.n + 8 * j + lane % 4 * 2;
    if (!IS_WHOLE && column >= N) return;
    const bool has_right = IS_WHOLE || column + 1 < N;
    const float left_bias = bias_at(bias, bias_stride, column);
    const float right_bias = bias_at(bias, bias_stride, column + has_right);
#pragma unroll
    for (int i = 0; i < WARP_M / 8; ++i) {
      const int row = first.m + 8 * i + lane / 4;
      const float *sum = accum[i / 2][j] + i % 2 * 2;
      const OutputPair pair = {WW_NARROW(OUTPUT, finish(sum[0], left_bias)),
                               WW_NARROW(OUTPUT, finish(sum[1], right_bias))};
      output_t *at = out + row * out_row_stride + column;
      if (!IS_WHOLE && row >= M) continue;
      if (IS_WHOLE || (out_aligned && has_right)) {
        *(OutputPair *)at = pair;
      } else {
        at[0] = pair.left;
        if (has_right) at[1] = pair.right;
      }
    }
  }
}

// `copy(buffer, k)` starts this thread's copies of the slice from column k on. `out` and the rest
// are those of the whole result.
template <class Copier>
WW_FUNCTION void compute_tile(Coord tile, int M, int N, int K, Copier copy, bool out_aligned,
                              EPILOGUE_PARAMETERS) {
  extern __shared__ __align__(128) char stages[];
  const int warp_index = ww_thread() / WARP;
  const Coord warp = {warp_index / WARPS_N * WARP_M, warp_index % WARPS_N * WARP_N};
  const auto buffer = [&](int stage) { return shared_address(stages) + stage * STAGE_BYTES; };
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
  load_fragments(fragments[0], buffer(current), warp, 0);
#pragma unroll 1
  for (int k = 0; k < K; k += BLOCK_K) {
#pragma unroll
    for (int step = 0; step < STEPS; ++step) {
      if (step == STEPS - 1) {
        // One barrier says both that the next slice is there and that all have read this one.
        cp_async_wait<STAGES - 2>();
        ww_barrier();
        vacant = current;
        current = current == STAGES - 1 ? 0 : current + 1;
      }
      // The very last of these loads reads a stale buffer, and is not used.
      load_fragments(fragments[(step + 1) % 2], buffer(current), warp, (step + 1) % STEPS);
      if (step == 0) start_copies(vacant, k + (STAGES - 1) * BLOCK_K);
      multiply_step(accum, fragments[step % 2]);
    }
  }
  pdl_launch_dependents();
  const Coord first = {tile.m + warp.m, tile.n + warp.n};
  if (out_aligned && first.m + WARP_M <= M && first.n + WARP_N <= N)
    store_accum<true>(accum, first, M, N, true, bias, bias_stride, out, out_row_stride);
  else
    store_accum<false>(accum, first, M, N, out_aligned, bias, bias_stride, out, out_row_stride);
}
