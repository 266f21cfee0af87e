// GEMV, and GEMM with few rows. A block multiplies one row of B with BLOCK_M rows of A. Its threads
// split K, and reduce their accumulators in a tree.
#include "../gemm.h"

WW_KERNEL(THREADS) void gemm_gemv(GEMM_PARAMETERS) {
  WW_SHARED accum_t partial[BLOCK_M][THREADS];
  const Element at = element_of(ww_block(), shape.N, WW_CEIL_DIV(shape.M, BLOCK_M));
  const int thread = ww_thread(), column = at.major, first_row = at.minor * BLOCK_M;
  OPEN_GEMM(p, at.job);

  accum_t accum[BLOCK_M];
  WW_UNROLLED(i, BLOCK_M) accum[i] = zero();
  for (int k = thread; k < p.K; k += THREADS) {
    const accum_t factor = b_at(p, column, k);
    WW_UNROLLED(i, BLOCK_M)
      if (first_row + i < p.M) accum[i] = multiply_add(accum[i], a_at(p, first_row + i, k), factor);
  }

  WW_UNROLLED(i, BLOCK_M) partial[i][thread] = accum[i];
  ww_barrier();
  for (int active = THREADS / 2; active > 0; active /= 2) {
    if (thread < active)
      for (int i = 0; i < BLOCK_M; ++i)
        partial[i][thread] = add(partial[i][thread], partial[i][thread + active]);
    ww_barrier();
  }
  if (thread < BLOCK_M) store(p, first_row + thread, column, partial[thread][0]);
}
