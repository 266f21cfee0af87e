// Adds up the sums that another kernel left for each part of K, always in the same order, and
// finishes them. Each thread has one result.
#include "../gemm.h"

WW_KERNEL(THREADS) void product_splitk_reduce(PRODUCT_PARAMETERS, WW_ARRAY(const sum_t, sums), int parts) {
  WW_OPEN(sums);
  const ww_i64 index = (ww_i64)ww_block() * THREADS + ww_thread();
  if (index >= shape.out_part) return;
  const Element at = element_of(index, shape.M, shape.N);
  OPEN_PRODUCT(p, at.job);
  sum_t sum = sums[index];
  for (int part = 1; part < parts; ++part) sum = add(sum, sums[index + part * shape.out_part]);
  store(p, at.major, at.minor, sum);
}
