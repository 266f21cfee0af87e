// One step of Life, the first rung: a byte and a thread for each cell. The thread reads all 27
// cells of its neighbourhood from global memory.
#include "life.h"

WW_KERNEL(THREADS_X * THREADS_Y) void life_bytes(LIFE_PARAMETERS(ww_u8)) {
  OPEN_WORLD;
  const Cell origin = tile_origin(w, ww_block());
  const int z = origin.z, y = origin.y + ww_thread() / THREADS_X, x = origin.x + ww_thread() % THREADS_X;
  if (y >= w.size.y || x >= w.size.x) return;
  int cube = 0;
  WW_UNROLLED(i, 3) WW_UNROLLED(j, 3) WW_UNROLLED(k, 3)
    cube += is_alive(before, w, z + i - 1, y + j - 1, x + k - 1);
  after[OFFSET(w.target, z, y, x)] = next_state(is_alive(before, w, z, y, x), cube);
}
