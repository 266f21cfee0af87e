// Packs one operand for packed.cl, as the A of this launch. Its rows are cut into panels of ROWS,
// each stored column by column in real numbers, with zeros beyond the last row. A work-item packs
// `count` panels.
//
// A complex GEMM becomes a real one here. Each column turns into two: A gives its real parts and
// then its imaginary ones, and B, which is EXPANDED, pairs (re, im) and then (-im, re).
#include "../gemm.h"

#define REAL_ROWS (ROWS * (1 + (COMPLEX && EXPANDED)))  // of a real column
#define COLUMN (REAL_ROWS * (1 + COMPLEX))
#define CHUNK_K 64  // columns whose part of the panel stays in the L1 cache

WW_FUNCTION void put(__global real_t *column, int row, accum_t value) {
#if COMPLEX && EXPANDED
  column[2 * row] = value.re, column[2 * row + 1] = value.im;
  column[REAL_ROWS + 2 * row] = -value.im, column[REAL_ROWS + 2 * row + 1] = value.re;
#elif COMPLEX
  column[row] = value.re, column[REAL_ROWS + row] = value.im;
#else
  column[row] = value;
#endif
}

WW_FUNCTION void pack_chunk(Gemm p, __global real_t *to, int first_row, int first_k) {
  const int rows = min(ROWS, p.M - first_row), depth = min(CHUNK_K, p.K - first_k);
  if (rows == ROWS && p.a_row_stride == 1) {
    p.a_row_stride = 1;
    for (int k = 0; k < depth; ++k) {
      accum_t values[ROWS];  // all loads first, so that the compiler need not fear an overlap
      WW_UNROLLED(i, ROWS) values[i] = a_at(p, first_row + i, first_k + k);
      WW_UNROLLED(i, ROWS) put(to + k * COLUMN, i, values[i]);
    }
    return;
  }
  for (int i = 0; i < ROWS; ++i)
#pragma clang loop vectorize(disable) unroll_count(4)
    for (int k = 0; k < depth; ++k)
      put(to + k * COLUMN, i, i < rows ? a_at(p, first_row + i, first_k + k) : zero());
}

WW_KERNEL(1) void gemm_pack_panels(GEMM_PARAMETERS, WW_ARRAY(real_t, panels), int count) {
  WW_OPEN(panels);
  const int all_panels = WW_CEIL_DIV(shape.M, ROWS), groups = WW_CEIL_DIV(all_panels, count);
  const int job = ww_block() / groups, first = ww_block() % groups * count;
  const int end = min(first + count, all_panels), chunks = WW_CEIL_DIV(shape.K, CHUNK_K);
  OPEN_GEMM(p, job);
  panels += (ww_i64)job * all_panels * p.K * COLUMN;
  // Either way, the order of the source.
  const bool by_rows = p.a_row_stride != 1;
  for (int outer = 0; outer < (by_rows ? end - first : chunks); ++outer)
    for (int inner = 0; inner < (by_rows ? chunks : end - first); ++inner) {
      const int panel = first + (by_rows ? outer : inner), k = (by_rows ? inner : outer) * CHUNK_K;
      pack_chunk(p, panels + ((ww_i64)panel * p.K + k) * COLUMN, panel * ROWS, k);
    }
}
