// The first two rungs: a block scans THREADS elements in shared memory.
//
// Kogge-Stone has every element add the one 1, 2, 4, ... places before it: few steps, but n log n
// additions. BRENT_KUNG sums up a tree and hands the sums back down: twice the steps, 2n additions.
#include "scan.h"

WW_KERNEL(THREADS) void scan_block(SCAN_PARAMETERS) {
  WW_SHARED value_t sums[THREADS];
  OPEN_SCAN;
  const Job job = job_of(pass, ww_block());
  const int thread = ww_thread();
  const ww_i64 index = job.first + thread;
  sums[thread] = thread < job.count ? lift(x[job.line.source + index * pass.along.source], 0) : identity();
  ww_barrier();
#if BRENT_KUNG
  for (int distance = 1; distance < THREADS; distance *= 2) {
    const int at = (thread + 1) * 2 * distance - 1;
    if (at < THREADS) sums[at] = combine(sums[at - distance], sums[at]);
    ww_barrier();
  }
  for (int distance = THREADS / 4; distance > 0; distance /= 2) {
    const int at = (thread + 1) * 2 * distance - 1 + distance;
    if (at < THREADS) sums[at] = combine(sums[at - distance], sums[at]);
    ww_barrier();
  }
#else
  for (int distance = 1; distance < THREADS; distance *= 2) {
    const value_t earlier = thread >= distance ? sums[thread - distance] : identity();
    ww_barrier();
    sums[thread] = combine(earlier, sums[thread]);
    ww_barrier();
  }
#endif
  const value_t carry = IS_SPLIT ? carries[ww_block()] : identity();
  const value_t own = thread >= EXCLUSIVE ? sums[thread - EXCLUSIVE] : identity();
  if (thread < job.count) out[job.line.target + index * pass.along.target] = finish(combine(carry, own));
}
