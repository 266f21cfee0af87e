// For few rows of x, where memory sets the pace. A work-item streams its rows of weights once,
// TILE_N side by side, and widens them in registers. Each lane of a sum takes its own share of K.
#include "simd.h"
#include "../gemm.h"

// The index-th vector of a line. A dot product may take the elements in any order, and bfloat16
// widens fastest as the even ones and then the odd ones.
WW_FUNCTION reals load_part(__global const input_t *line, int index) {
#if IS_BFLOAT16
  typedef WW_PASTE(uint, LANES) __attribute__((aligned(2))) unaligned_pairs;
  const WW_PASTE(uint, LANES) pairs = ((__global const unaligned_pairs *)line)[index / 2];
  return WW_PASTE(as_float, LANES)(index % 2 ? pairs & 0xffff0000u : pairs << 16);
#else
  return load_widened(line + index * LANES);
#endif
}

WW_FUNCTION real_t add_lanes(reals sums) {
#if LANES == 2
  return sums.x + sums.y;
#else
#if LANES == 16
  const float4 four = (sums.lo.lo + sums.lo.hi) + (sums.hi.lo + sums.hi.hi);
#elif LANES == 8
  const WW_PASTE(WW_C_TYPE(REAL), 4) four = sums.lo + sums.hi;
#else
  const reals four = sums;
#endif
  return (four.x + four.z) + (four.y + four.w);
#endif
}

WW_KERNEL(1) void product_gemv_dot(PRODUCT_PARAMETERS, int block_n) {
  const int blocks_across = WW_CEIL_DIV(shape.N, block_n);
  OPEN_PRODUCT(p, ww_block() / blocks_across);
  const int M = p.M, N = p.N, K = p.K, first_column = ww_block() % blocks_across * block_n;
  const int end_column = first_column + min(block_n, N - first_column);
  const int vector_k = p.x_step == 1 && p.weight_step == 1 ? K - K % LINE : 0;

  for (int column = first_column; column < end_column; column += TILE_N)
    for (int row = 0; row < M; row += TILE_M) {
      // Past an edge the last row is computed again, and not stored.
      __global const input_t *x_rows[TILE_M], *weight_rows[TILE_N];
#pragma unroll
      for (int i = 0; i < TILE_M; ++i) x_rows[i] = p.x + min(row + i, M - 1) * p.x_pitch;
#pragma unroll
      for (int j = 0; j < TILE_N; ++j)
        weight_rows[j] = p.weight + min(column + j, N - 1) * p.weight_pitch;

      reals sums[TILE_M][TILE_N];
#pragma unroll
      for (int e = 0; e < TILE_M * TILE_N; ++e) sums[e / TILE_N][e % TILE_N] = 0.0f;
      for (ww_i64 line = 0; line < vector_k; line += LINE) {
#pragma unroll
        for (int j = 0; j < TILE_N; ++j)
          fetch_early(weight_rows[j] + TILE_N * p.weight_pitch + line);
#pragma unroll
        for (int part = 0; part < LINE / LANES; ++part) {
          reals left[TILE_M];
#pragma unroll
          for (int i = 0; i < TILE_M; ++i) left[i] = load_part(x_rows[i] + line, part);
#pragma unroll
          for (int j = 0; j < TILE_N; ++j) {
            const reals right = load_part(weight_rows[j] + line, part);
#pragma unroll
            for (int i = 0; i < TILE_M; ++i) sums[i][j] = fma(left[i], right, sums[i][j]);
          }
        }
      }

      real_t totals[TILE_M][TILE_N];
#pragma unroll
      for (int e = 0; e < TILE_M * TILE_N; ++e)
        totals[e / TILE_N][e % TILE_N] = add_lanes(sums[e / TILE_N][e % TILE_N]);
      for (int m = row; m < min(row + TILE_M, M); ++m)
        for (int n = column; n < min(column + TILE_N, end_column); ++n) {
          real_t total = totals[m - row][n - column];
          for (int k = vector_k; k < K; ++k) total = fma(x_at(p, m, k), weight_at(p, n, k), total);
          store(p, m, n, total);
        }
    }
}
