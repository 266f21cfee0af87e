// The first rung: a byte for each cell, and a thread that reads all 27 from global memory.
#include "life.h"

WW_KERNEL(ACROSS * DOWN) void life_bytes(LIFE_PARAMETERS(ww_u8)) {
  OPEN_WORLD;
  const Cell corner = corner_of(w, ww_block());
  const int z = corner.z, y = corner.y + ww_thread() / ACROSS, x = corner.x + ww_thread() % ACROSS;
  if (y >= w.size.y || x >= w.size.x) return;
  int cube = 0;
  WW_UNROLLED(i, 3) WW_UNROLLED(j, 3) WW_UNROLLED(k, 3)
    cube += is_alive(before, w, z + i - 1, y + j - 1, x + k - 1);
  after[OFFSET(w.target, z, y, x)] = next_state(is_alive(before, w, z, y, x), cube);
}
