// The first four rungs: a block halves its values until one is left.
//
// 1. The threads that work lie ever further apart, so every warp runs with most lanes idle.
// 2. CONVERGENT keeps them together, so whole warps drop out and accesses coalesce.
// 3. IN_SHARED moves the tree from global scratch memory into shared memory.
// 4. With more ITEMS, a thread first adds up many elements alone, which needs no barrier.
#include "pass.h"

WW_KERNEL(THREADS) void reduce_tree(PASS_PARAMETERS, WW_ARRAY(value_t, trees)) {
  OPEN_PASS;
#if IN_SHARED
  WW_SHARED value_t tree[THREADS];
#define MEET() ww_barrier()
#else
  WW_OPEN(trees);
  WW_GLOBAL value_t *tree = trees + (ww_i64)ww_block() * THREADS;
#define MEET() ww_global_barrier()
#endif
  const Job job = job_of(pass, ww_block());
  const int thread = ww_thread();
  value_t own = identity();
  WW_UNROLLED(item, ITEMS) {
    const int at = item * THREADS + thread;
    const ww_i64 index = job.first + at;
    if (at < job.count) own = combine(own, lift(x[job.line.source + index * pass.along.source], index));
  }
  tree[thread] = own;
  for (int step = 1; step < THREADS; step *= 2) {
    MEET();
    const int distance = CONVERGENT ? THREADS / 2 / step : step;
    if (CONVERGENT ? thread < distance : thread % (2 * distance) == 0)
      tree[thread] = combine(tree[thread], tree[thread + distance]);
  }
  if (thread == 0) out[job.line.target + job.part * pass.along.target] = finish(tree[0]);
}
