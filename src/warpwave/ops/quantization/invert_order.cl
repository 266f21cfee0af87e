// One block finds, for each column, how many stored columns claim it and the sum of their numbers.
// Unlike a scatter, that gives the same result on every run even if `order` is no permutation.
#include "portable/portable.h"

WW_KERNEL(THREADS) void invert_order(WW_ARRAY(const ww_u32, order), ww_i64 stride, WW_ARRAY(ww_u32, sources), int columns) {
  WW_OPEN(order); WW_OPEN(sources);
  pdl_wait();
  pdl_launch_dependents();
  for (ww_u32 k = ww_thread(); k < columns; k += THREADS) sources[2 * k] = sources[2 * k + 1] = 0;
  ww_global_barrier();
  for (ww_u32 k = ww_thread(); k < columns; k += THREADS) {
    const ww_u32 column = order[k * stride];
    if (column < columns) ww_atomic_add(sources + 2 * column, 1u), ww_atomic_add(sources + 2 * column + 1, k);
  }
}
