// A block multiplies one row of weights with TILE_M rows of x. Its threads split K, and add
// their sums up in a tree.
#include "../gemm.h"

WW_KERNEL(THREADS) void product_gemv(PRODUCT_PARAMETERS) {
  WW_SHARED sum_t partial[TILE_M][THREADS];
  const Element at = element_of(ww_block(), shape.N, WW_CEIL_DIV(shape.M, TILE_M));
  const int thread = ww_thread(), column = at.major, first_row = at.minor * TILE_M;
  OPEN_PRODUCT(p, at.job);

  sum_t sums[TILE_M];
  WW_UNROLLED(i, TILE_M) sums[i] = zero();
  for (int k = thread; k < p.K; k += THREADS) {
    const sum_t factor = weight_at(p, column, k);
    WW_UNROLLED(i, TILE_M)
      if (first_row + i < p.M) sums[i] = add_product(sums[i], x_at(p, first_row + i, k), factor);
  }

  WW_UNROLLED(i, TILE_M) partial[i][thread] = sums[i];
  ww_barrier();
  for (int active = THREADS / 2; active > 0; active /= 2) {
    if (thread < active)
      for (int i = 0; i < TILE_M; ++i)
        partial[i][thread] = add(partial[i][thread], partial[i][thread + active]);
    ww_barrier();
  }
  if (thread < TILE_M) store(p, first_row + thread, column, partial[thread][0]);
}
