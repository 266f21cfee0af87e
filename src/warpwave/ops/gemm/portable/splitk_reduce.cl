// Reduces the accumulators that another kernel left for each part of K, always in the same order,
// and applies the epilogue. It also gates for the kernels that cannot. Each thread has ITEMS results,
// and loads BATCH parts of them at once, since its time is the latency of those loads.
#include "../gemm.h"

#define BATCH (32 / ITEMS * 4 / (int)sizeof(accum_t) / (1 + GATED))

WW_KERNEL(THREADS) void gemm_splitk_reduce(WW_ARRAY(const accum_t, partials), int parts,
                                           GEMM_PARAMETERS) {
  WW_OPEN(partials);
  const ww_u32 row_groups = WW_CEIL_DIV(shape.M, ITEMS);
  const Element at = element_of((ww_i64)ww_block() * THREADS + ww_thread(), row_groups, shape.N);
  if (at.job >= JOBS) return;
  OPEN_GEMM(p, at.job);
  // A GATED row has N gates and then N ups.
  const ww_i64 pitch = (1 + GATED) * (ww_i64)p.N, part_stride = (1 + GATED) * shape.split_stride;
  const int first_row = at.major * ITEMS, rows = p.M - first_row;
  partials += (at.job * p.M + first_row) * pitch + at.minor;
  pdl_wait();
  pdl_launch_dependents();

  accum_t accum[ITEMS][1 + GATED];
#define EACH_RESULT WW_UNROLLED(i, ITEMS) WW_UNROLLED(side, 1 + GATED)
  EACH_RESULT accum[i][side] = zero();
#pragma unroll 1
  for (; parts > 0; parts -= BATCH, partials += BATCH * part_stride) {
    accum_t terms[BATCH][ITEMS][1 + GATED];
    WW_UNROLLED(part, BATCH) EACH_RESULT
      terms[part][i][side] = part < parts && i < rows ? partials[part * part_stride + i * pitch + side * p.N] : zero();
    WW_UNROLLED(part, BATCH) EACH_RESULT accum[i][side] = add(accum[i][side], terms[part][i][side]);
  }
  WW_UNROLLED(i, ITEMS) if (i < rows)
    out_row(p, first_row + i)[at.minor * p.epilogue.out_col_stride] =
        output_at(p.epilogue, first_row + i, at.minor, accum[i][0], accum[i][GATED]);
}
