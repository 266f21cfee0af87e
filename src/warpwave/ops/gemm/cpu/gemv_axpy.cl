// For small M and an N-major B: AXPYs. A work-item takes its part of DEPTH columns of B at once, and
// adds their multiples to accumulators that stay in the L1 cache.
#include "simd.h"
#include "../gemm.h"

#define DEPTH 8
#define VECTORS (MAX_BLOCK_N / LANES)

WW_FUNCTION void add_columns(reals accum[BLOCK_M][VECTORS], Gemm p, int row, int first_n,
                             int vectors, int k, const int depth) {
  real_t fragments[BLOCK_M][DEPTH];
  WW_UNROLLED(i, BLOCK_M) WW_UNROLLED(d, depth)
    fragments[i][d] = a_at(p, min(row + i, p.M - 1), k + d);
  __global const input_t *b_tile = p.b + first_n + k * p.b_k_stride;
  for (int j = 0; j < vectors; ++j) {
    reals own[BLOCK_M];
    WW_UNROLLED(i, BLOCK_M) own[i] = accum[i][j];
    WW_UNROLLED(d, depth) {
      __global const input_t *source = b_tile + d * p.b_k_stride + j * LANES;
      const reals right = load_widened(source);
      prefetch_to_l2(source + DEPTH * p.b_k_stride);
      WW_UNROLLED(i, BLOCK_M) own[i] = fma((reals)fragments[i][d], right, own[i]);
    }
    WW_UNROLLED(i, BLOCK_M) accum[i][j] = own[i];
  }
}

WW_KERNEL(1) void gemm_gemv_axpy(GEMM_PARAMETERS, int block_n) {
  const int blocks_across = WW_CEIL_DIV(shape.N, block_n);
  OPEN_GEMM(p, ww_block() / blocks_across);
  const int first_n = ww_block() % blocks_across * block_n, width = min(block_n, p.N - first_n);
  const int vectors = p.b_row_stride == 1 ? width / LANES : 0;

  reals accum[BLOCK_M][VECTORS];
  for (int row = 0; row < p.M; row += BLOCK_M) {
    WW_UNROLLED(i, BLOCK_M) for (int j = 0; j < vectors; ++j) accum[i][j] = 0;
    int k = 0;
    for (; k + DEPTH <= p.K; k += DEPTH) add_columns(accum, p, row, first_n, vectors, k, DEPTH);
    for (; k < p.K; ++k) add_columns(accum, p, row, first_n, vectors, k, 1);

    for (int m = row; m < min(row + BLOCK_M, p.M); ++m)
      for (int n = 0; n < width; ++n) {
        real_t total = 0;
        if (n < vectors * LANES)
          total = ((real_t *)accum[m - row])[n];
        else
          for (k = 0; k < p.K; ++k)
            total = fma(a_at(p, m, k), b_at(p, first_n + n, k), total);
        store(p, m, first_n + n, total);
      }
  }
}
