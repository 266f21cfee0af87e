// Zeros the state of a single pass.
#include "portable/portable.h"

WW_KERNEL(THREADS) void scan_clear(WW_ARRAY(ww_u64, words), ww_i64 count) {
  WW_OPEN(words);
  pdl_launch_dependents();  // which prefetches, and then waits for this one and so for the one before
  pdl_wait();
  const ww_i64 at = (ww_i64)ww_block() * THREADS + ww_thread();
  if (at < count) words[at] = 0;
}
