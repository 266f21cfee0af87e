// Reduces the accumulators that another kernel left for each part of K, always in the same order,
// and applies the epilogue. It also gates for the kernels that cannot. Each thread has one result.
#include "../gemm.h"

WW_FUNCTION accum_t reduce(WW_GLOBAL const accum_t *partial, int parts, ww_i64 stride) {
  accum_t accum = partial[0];
  for (int part = 1; part < parts; ++part) accum = add(accum, partial[part * stride]);
  return accum;
}

WW_KERNEL(THREADS) void gemm_splitk_reduce(WW_ARRAY(const accum_t, partials), int parts,
                                           GEMM_PARAMETERS) {
  WW_OPEN(partials);
  const ww_i64 index = (ww_i64)ww_block() * THREADS + ww_thread(), results = shape.split_stride;
  if (index >= results) return;
  const Element at = element_of(index, shape.M, shape.N);
  OPEN_GEMM(p, at.job);
  // A GATED row has N gates and then N ups.
  partials += GATED ? 2 * index - at.minor : index;
  const accum_t accum = reduce(partials, parts, (1 + GATED) * results);
  const accum_t up = GATED ? reduce(partials + p.N, parts, 2 * results) : zero();
  out_row(p, at.major)[at.minor * p.epilogue.out_col_stride] =
      output_at(p.epilogue, at.major, at.minor, accum, up);
}
