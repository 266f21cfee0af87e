// For small M, which is memory-bound, and a K-major B: dot products. A work-item streams its rows of
// B once, BLOCK_N side by side, and widens them in registers. The SIMD lanes split K.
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

WW_KERNEL(1) void gemm_gemv_dot(GEMM_PARAMETERS, int block_n) {
  const int blocks_across = WW_CEIL_DIV(shape.N, block_n);
  OPEN_GEMM(p, ww_block() / blocks_across);
  const int M = p.M, N = p.N, K = p.K, first_column = ww_block() % blocks_across * block_n;
  const int end_column = first_column + min(block_n, N - first_column);
  const int vector_k = p.a_k_stride == 1 && p.b_k_stride == 1 ? K - K % LINE : 0;

  for (int column = first_column; column < end_column; column += BLOCK_N)
    for (int row = 0; row < M; row += BLOCK_M) {
      // Past an edge the last row is computed again, and not stored.
      __global const input_t *a_rows[BLOCK_M], *b_rows[BLOCK_N];
#pragma unroll
      for (int i = 0; i < BLOCK_M; ++i) a_rows[i] = p.a + min(row + i, M - 1) * p.a_row_stride;
#pragma unroll
      for (int j = 0; j < BLOCK_N; ++j)
        b_rows[j] = p.b + min(column + j, N - 1) * p.b_row_stride;

      reals accum[BLOCK_M][BLOCK_N];
#pragma unroll
      for (int e = 0; e < BLOCK_M * BLOCK_N; ++e) accum[e / BLOCK_N][e % BLOCK_N] = 0.0f;
      for (ww_i64 line = 0; line < vector_k; line += LINE) {
#pragma unroll
        for (int j = 0; j < BLOCK_N; ++j)
          prefetch_to_l2(b_rows[j] + BLOCK_N * p.b_row_stride + line);
#pragma unroll
        for (int part = 0; part < LINE / LANES; ++part) {
          reals left[BLOCK_M];
#pragma unroll
          for (int i = 0; i < BLOCK_M; ++i) left[i] = load_part(a_rows[i] + line, part);
#pragma unroll
          for (int j = 0; j < BLOCK_N; ++j) {
            const reals right = load_part(b_rows[j] + line, part);
#pragma unroll
            for (int i = 0; i < BLOCK_M; ++i) accum[i][j] = fma(left[i], right, accum[i][j]);
          }
        }
      }

      real_t totals[BLOCK_M][BLOCK_N];
#pragma unroll
      for (int e = 0; e < BLOCK_M * BLOCK_N; ++e)
        totals[e / BLOCK_N][e % BLOCK_N] = add_lanes(accum[e / BLOCK_N][e % BLOCK_N]);
      for (int m = row; m < min(row + BLOCK_M, M); ++m)
        for (int n = column; n < min(column + BLOCK_N, end_column); ++n) {
          real_t total = totals[m - row][n - column];
          for (int k = vector_k; k < K; ++k) total = fma(a_at(p, m, k), b_at(p, n, k), total);
          store(p, m, n, total);
        }
    }
}
