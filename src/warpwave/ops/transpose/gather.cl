// A strided copy without shared memory: the transpose's first rung, and the kernel for permutations
// that keep the contiguous axis.
//
// A group of GROUP_SIZE threads copies a tile of GROUP_SIZE * ITEMS words along the contiguous axis
// of `out`. Unless `x` is contiguous along it too, the loads do not coalesce.
#include "portable/axes.h"
#include "words.h"

typedef struct { Axes outer; Axis last; ww_i64 tiles_per_row, tiles, tiles_per_group; } Shape;

WW_KERNEL(THREADS) void transpose_gather(WW_ARRAY(const word_t, x), WW_ARRAY(word_t, out), Shape s) {
  WW_OPEN(x);
  WW_OPEN(out);
  pdl_wait();
  pdl_launch_dependents();
  for (int iteration = 0; iteration < (int)s.tiles_per_group; ++iteration) {
    ww_i64 tile = (ww_block() * s.tiles_per_group + iteration) * (THREADS / GROUP_SIZE) +
                  (ww_u32)ww_thread() / GROUP_SIZE;
    if (tile >= s.tiles) return;
    const ww_i64 first = split_off(&tile, s.tiles_per_row) * (GROUP_SIZE * ITEMS) + (ww_u32)ww_thread() % GROUP_SIZE;
    const Offsets line = locate(s.outer, tile);
    WW_GLOBAL const word_t *source = x + line.source + first * s.last.source;
    WW_GLOBAL word_t *target = out + line.target + first * s.last.target;
    const int count = (int)WW_MIN(s.last.size - first, GROUP_SIZE * ITEMS);
#if THREADS == 1
    for (int at = 0; at < count; ++at) target[at * s.last.target] = source[at * s.last.source];
#else
    word_t words[ITEMS];  // all loads are in flight before the first store waits for one
    WW_UNROLLED(i, ITEMS) if (i * GROUP_SIZE < count) words[i] = source[i * GROUP_SIZE * s.last.source];
    WW_UNROLLED(i, ITEMS) if (i * GROUP_SIZE < count) target[i * GROUP_SIZE * s.last.target] = words[i];
#endif
  }
}
