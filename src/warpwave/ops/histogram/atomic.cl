// The first four rungs, and the kernel for more bins than shared memory holds.
//
// 1. Every element adds one to its bin in global memory.
// 2. With SLOTS, a block counts in shared memory, and adds its counts to the result at the end.
// 3. With a larger share, many elements pay for that start and end.
// 4. A thread that AGGREGATES counts a streak of equal bins in a register, so that equal values
//    do not queue up at one counter.
#include "bins.h"

WW_KERNEL(THREADS) void histogram_atomic(HISTOGRAM_PARAMETERS) {
#if SLOTS
  SHARED_COUNTS(counts, SLOTS);
  for (int bin = ww_thread(); bin < (int)run.bins; bin += THREADS) counts[bin] = 0;
  ww_barrier();
#define ADD(bin, amount) if (is_bin(bins, bin)) ww_atomic_add(counts + bin, amount)
#else
#define ADD(bin, amount) if (is_bin(bins, bin)) add_to_count(out + bin, amount)
#endif
  OPEN_HISTOGRAM(bins);
  const ww_i64 first = ww_block() * run.share, end = WW_MIN(first + run.share, run.count);
  int streak_bin = -1;
  ww_u32 streak = 0;
  for (ww_i64 at = first + ww_thread(); at < end; at += THREADS) {
    const int bin = bin_of(bins, x[at * run.step]);
    if (!AGGREGATES || bin != streak_bin) {
      ADD(streak_bin, streak);
      streak_bin = bin, streak = 0;
    }
    ++streak;
  }
  ADD(streak_bin, streak);
#if SLOTS
  ww_barrier();
  for (int bin = ww_thread(); bin < bins.count; bin += THREADS)
    if (counts[bin]) add_to_count(out + bin, counts[bin]);
#endif
}
