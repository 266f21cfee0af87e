// Adds up the sums that another kernel left for each part of K, always in the same order, and
// finishes them. Each thread has one result.
#include "../gemm.h"

WW_KERNEL(THREADS) void gemm_splitk_reduce(GEMM_PARAMETERS, WW_ARRAY(const accum_t, partials), int split_k) {
  WW_OPEN(partials);
  const ww_i64 index = (ww_i64)ww_block() * THREADS + ww_thread();
  if (index >= shape.split_stride) return;
  const Element at = element_of(index, shape.M, shape.N);
  OPEN_GEMM(p, at.job);
  accum_t accum = partials[index];
  for (int part = 1; part < split_k; ++part) accum = add(accum, partials[index + part * shape.split_stride]);
  store(p, at.major, at.minor, accum);
}
