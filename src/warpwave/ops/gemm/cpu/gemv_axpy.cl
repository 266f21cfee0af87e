// For few rows of x, and weights that lie by columns. A work-item sweeps its part of DEPTH columns
// at once, and adds their multiples to sums that stay in the first-level cache.
#include "simd.h"
#include "../gemm.h"

#define DEPTH 8
#define VECTORS (MAX_BLOCK_N / LANES)

WW_FUNCTION void add_columns(reals sums[TILE_M][VECTORS], Product p, int row, int first_n,
                             int vectors, int k, const int depth) {
  real_t factors[TILE_M][DEPTH];
  WW_UNROLLED(i, TILE_M) WW_UNROLLED(d, depth)
    factors[i][d] = x_at(p, min(row + i, p.M - 1), k + d);
  __global const input_t *weights = p.weight + first_n + k * p.weight_step;
  for (int j = 0; j < vectors; ++j) {
    reals own[TILE_M];
    WW_UNROLLED(i, TILE_M) own[i] = sums[i][j];
    WW_UNROLLED(d, depth) {
      __global const input_t *source = weights + d * p.weight_step + j * LANES;
      const reals right = load_widened(source);
      fetch_early(source + DEPTH * p.weight_step);
      WW_UNROLLED(i, TILE_M) own[i] = fma((reals)factors[i][d], right, own[i]);
    }
    WW_UNROLLED(i, TILE_M) sums[i][j] = own[i];
  }
}

WW_KERNEL(1) void product_gemv_axpy(PRODUCT_PARAMETERS, int block_n) {
  const int blocks_across = WW_CEIL_DIV(shape.N, block_n);
  OPEN_PRODUCT(p, ww_block() / blocks_across);
  const int first_n = ww_block() % blocks_across * block_n, width = min(block_n, p.N - first_n);
  const int vectors = p.weight_pitch == 1 ? width / LANES : 0;

  reals sums[TILE_M][VECTORS];
  for (int row = 0; row < p.M; row += TILE_M) {
    WW_UNROLLED(i, TILE_M) for (int j = 0; j < vectors; ++j) sums[i][j] = 0;
    int k = 0;
    for (; k + DEPTH <= p.K; k += DEPTH) add_columns(sums, p, row, first_n, vectors, k, DEPTH);
    for (; k < p.K; ++k) add_columns(sums, p, row, first_n, vectors, k, 1);

    for (int m = row; m < min(row + TILE_M, p.M); ++m)
      for (int n = 0; n < width; ++n) {
        real_t total = 0;
        if (n < vectors * LANES)
          total = ((real_t *)sums[m - row])[n];
        else
          for (k = 0; k < p.K; ++k)
            total = fma(x_at(p, m, k), weight_at(p, first_n + n, k), total);
        store(p, m, first_n + n, total);
      }
  }
}
