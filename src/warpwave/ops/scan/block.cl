// The first two rungs of the scan. A block scans THREADS elements in shared memory, one per thread.
//
// In Kogge-Stone, every element adds the one 1, 2, 4, ... positions before it: log n steps, but
// n log n additions. BRENT_KUNG does an up-sweep and a down-sweep of a tree: twice the steps, but
// only 2n additions.
#include "scan.h"

WW_KERNEL(THREADS) void scan_block(SCAN_PARAMETERS) {
  WW_SHARED value_t prefixes[THREADS];
  OPEN_SCAN;
  const Tile tile = tile_at(pass, ww_block());
  const int thread = ww_thread();
  const ww_i64 index = tile.first + thread;
  prefixes[thread] = thread < tile.count ? to_value(x[tile.line.source + index * pass.along.source], 0) : identity();
  ww_barrier();
#if BRENT_KUNG
  for (int distance = 1; distance < THREADS; distance *= 2) {
    const int at = (thread + 1) * 2 * distance - 1;
    if (at < THREADS) prefixes[at] = combine(prefixes[at - distance], prefixes[at]);
    ww_barrier();
  }
  for (int distance = THREADS / 4; distance > 0; distance /= 2) {
    const int at = (thread + 1) * 2 * distance - 1 + distance;
    if (at < THREADS) prefixes[at] = combine(prefixes[at - distance], prefixes[at]);
    ww_barrier();
  }
#else
  for (int distance = 1; distance < THREADS; distance *= 2) {
    const value_t earlier = thread >= distance ? prefixes[thread - distance] : identity();
    ww_barrier();
    prefixes[thread] = combine(earlier, prefixes[thread]);
    ww_barrier();
  }
#endif
  const value_t carry = IS_SPLIT ? carries[ww_block()] : identity();
  const value_t own = thread >= EXCLUSIVE ? prefixes[thread - EXCLUSIVE] : identity();
  if (thread < tile.count) out[tile.line.target + index * pass.along.target] = to_output(combine(carry, own));
}
