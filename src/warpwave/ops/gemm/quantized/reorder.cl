// out[m][j] = x[m][order[j]], for a weight whose columns are stored in that order.
#include "portable/portable.h"

WW_KERNEL(THREADS) void reorder(WW_ARRAY(const ww_u16, x), ww_i64 row_stride, ww_i64 col_stride,
                                WW_ARRAY(const int, order), ww_i64 order_stride, WW_ARRAY(ww_u16, out),
                                int columns, int span) {
  WW_OPEN(x); WW_OPEN(order); WW_OPEN(out);
  const ww_u32 spans = WW_CEIL_DIV(columns, span), row = ww_block() / spans, first = ww_block() % spans * span;
  pdl_launch_dependents();
  pdl_wait();
#pragma unroll 4
  for (ww_u32 j = first + ww_thread(); j < WW_MIN(first + span, columns); j += THREADS) {
    const ww_u32 column = order[j * order_stride];
    // An index outside the row gives a NaN of either type.
    out[(ww_i64)row * columns + j] = column < columns ? x[row * row_stride + column * col_stride] : 0x7fff;
  }
}
