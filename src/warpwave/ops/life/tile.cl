// One step of Life with a shared-memory tile, and a thread for each cell of a plane. A block loads
// each plane's tile with its halo, and a thread sums its nine cells there.
//
// A block that covers several planes marches along z, so each plane's sum serves three results.
#include "life.h"

#define WIDTH (THREADS_X + 2)

WW_KERNEL(THREADS_X * THREADS_Y) void life_tile(LIFE_PARAMETERS(ww_u8)) {
  WW_SHARED ww_u8 tile[THREADS_Y + 2][WIDTH];
  OPEN_WORLD;
  const Cell origin = tile_origin(w, ww_block());
  const ww_u32 thread = ww_thread();  // unsigned: PoCL 5 and 6 miscompile the signed division
  const int thread_y = thread / THREADS_X, thread_x = thread % THREADS_X;
  const int y = origin.y + thread_y, x = origin.x + thread_x, end = (int)WW_MIN(origin.z + w.tile.z, w.size.z);
  int previous = 0, current = 0, alive = 0;
  for (int z = origin.z - 1; z <= end; ++z) {
    for (int at = ww_thread(); at < (THREADS_Y + 2) * WIDTH; at += THREADS_X * THREADS_Y)
      tile[at / WIDTH][at % WIDTH] = is_alive(before, w, z, origin.y + at / WIDTH - 1, origin.x + at % WIDTH - 1);
    ww_barrier();
    int next = 0;
    WW_UNROLLED(j, 3) WW_UNROLLED(k, 3) next += tile[thread_y + j][thread_x + k];
    if (z > origin.z && y < w.size.y && x < w.size.x)
      after[OFFSET(w.target, z - 1, y, x)] = next_state(alive, previous + current + next);
    previous = current, current = next, alive = tile[thread_y + 1][thread_x + 1];
    ww_barrier();
  }
}
