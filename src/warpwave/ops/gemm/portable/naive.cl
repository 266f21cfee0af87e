// The first two rungs: each thread computes one result, straight from global memory.
//
// With COALESCED, neighbouring threads take neighbouring columns instead of rows. On row-major
// operands a warp's loads then fall into one or two cache lines, where they fell into 32.
#include "../gemm.h"

WW_KERNEL(THREADS) void gemm_naive(GEMM_PARAMETERS) {
  const ww_i64 index = (ww_i64)ww_block() * THREADS + ww_thread();
  const Element at = COALESCED ? element_of(index, shape.M, shape.N)
                               : element_of(index, shape.N, shape.M);
  if (at.job >= JOBS) return;
  const int m = COALESCED ? at.major : at.minor, n = COALESCED ? at.minor : at.major;
  OPEN_GEMM(p, at.job);

  accum_t accum = zero();
  for (int k = 0; k < p.K; ++k) accum = multiply_add(accum, a_at(p, m, k), b_at(p, n, k));
  store(p, m, n, accum);
}
