// Zeros the state of a single pass.
#include "portable.h"

WW_KERNEL(THREADS) void scan_clear(WW_ARRAY(ww_u64, words), ww_i64 count) {
  WW_OPEN(words);
  wait_for_previous_kernel();
  release_next_kernel();
  const ww_i64 at = (ww_i64)ww_block() * THREADS + ww_thread();
  if (at < count) words[at] = 0;
}
