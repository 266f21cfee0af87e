// Copies between two strided views of four axes, one element per thread in a grid-stride loop.
// Columns from `valid` on are written as zeros.
#include "portable/portable.h"

WW_KERNEL(THREADS) void repack(
    WW_ARRAY(const ELEMENT, source), WW_ARRAY(ELEMENT, target), ww_i64 source_start,
    ww_i64 target_start, ww_i64 count, ww_i64 valid,
    ww_i64 size0, ww_i64 from0, ww_i64 to0, ww_i64 size1, ww_i64 from1, ww_i64 to1,
    ww_i64 size2, ww_i64 from2, ww_i64 to2, ww_i64 columns, ww_i64 from3, ww_i64 to3) {
  WW_OPEN(source);
  WW_OPEN(target);
  const ww_i64 step = (ww_i64)ww_blocks() * THREADS;
  for (ww_i64 at = (ww_i64)ww_block() * THREADS + ww_thread(); at < count; at += step) {
    const ww_i64 row = at / columns, column = at - row * columns;
    const ww_i64 plane = row / size2, i2 = row - plane * size2;
    const ww_i64 i0 = plane / size1, i1 = plane - i0 * size1;
    const ww_i64 from = source_start + i0 * from0 + i1 * from1 + i2 * from2 + column * from3;
    target[target_start + i0 * to0 + i1 * to1 + i2 * to2 + column * to3] =
        column < valid ? source[from] : 0;
  }
}
