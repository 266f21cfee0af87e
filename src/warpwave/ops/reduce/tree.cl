// The first four rungs of the reduction. A block reduces one tile of THREADS * ITEMS elements with
// a binary tree, which halves the values until one is left.
//
// 1. The active threads lie ever further apart, so every warp diverges with most lanes idle.
// 2. CONVERGENT keeps the active threads together, so whole warps drop out and accesses coalesce.
// 3. IN_SHARED moves the tree from global scratch memory into shared memory.
// 4. With more ITEMS (thread coarsening), a thread first reduces many elements serially, which
//    needs no barrier.
#include "pass.h"

WW_KERNEL(THREADS) void reduce_tree(PASS_PARAMETERS, WW_ARRAY(value_t, trees)) {
  OPEN_PASS;
#if IN_SHARED
  WW_SHARED value_t tree[THREADS];
#define SYNC() ww_barrier()
#else
  WW_OPEN(trees);
  WW_GLOBAL value_t *tree = trees + (ww_i64)ww_block() * THREADS;
#define SYNC() ww_global_barrier()
#endif
  const Tile tile = tile_at(pass, ww_block());
  const int thread = ww_thread();
  value_t accum = identity();
  WW_UNROLLED(item, ITEMS) {
    const int at = item * THREADS + thread;
    const ww_i64 index = tile.first + at;
    if (at < tile.count) accum = combine(accum, to_value(x[tile.line.source + index * pass.along.source], index));
  }
  tree[thread] = accum;
  for (int step = 1; step < THREADS; step *= 2) {
    SYNC();
    const int distance = CONVERGENT ? THREADS / 2 / step : step;
    if (CONVERGENT ? thread < distance : thread % (2 * distance) == 0)
      tree[thread] = combine(tree[thread], tree[thread + distance]);
  }
  if (thread == 0) out[tile.line.target + tile.split * pass.along.target] = to_output(tree[0]);
}
