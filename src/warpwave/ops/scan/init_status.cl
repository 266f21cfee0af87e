// Zeros the tile counter and the tile statuses before a single-pass scan. A thread writes one word.
#include "portable/portable.h"

WW_KERNEL(THREADS) void scan_init_status(WW_ARRAY(ww_u64, words), ww_i64 count) {
  WW_OPEN(words);
  // The trigger comes first, so that the scan can start its L2 prefetch. The scan then waits for
  // this kernel, and through it for the previous one.
  pdl_launch_dependents();
  pdl_wait();
  const ww_i64 at = (ww_i64)ww_block() * THREADS + ww_thread();
  if (at < count) words[at] = 0;
}
