// A block brings a tile of each plane into shared memory, and a thread sums its nine cells there.
//
// A block that spans several planes marches along z: each plane's sum then serves three results.
#include "life.h"

#define WIDTH (ACROSS + 2)

WW_KERNEL(ACROSS * DOWN) void life_tile(LIFE_PARAMETERS(ww_u8)) {
  WW_SHARED ww_u8 tile[DOWN + 2][WIDTH];
  OPEN_WORLD;
  const Cell corner = corner_of(w, ww_block());
  const ww_u32 thread = ww_thread();  // divided with a sign, it is 0 throughout under PoCL 5 and 6
  const int down = thread / ACROSS, across = thread % ACROSS;
  const int y = corner.y + down, x = corner.x + across, end = (int)WW_MIN(corner.z + w.span.z, w.size.z);
  int behind = 0, level = 0, alive = 0;
  for (int z = corner.z - 1; z <= end; ++z) {
    for (int at = ww_thread(); at < (DOWN + 2) * WIDTH; at += ACROSS * DOWN)
      tile[at / WIDTH][at % WIDTH] = is_alive(before, w, z, corner.y + at / WIDTH - 1, corner.x + at % WIDTH - 1);
    ww_barrier();
    int ahead = 0;
    WW_UNROLLED(j, 3) WW_UNROLLED(k, 3) ahead += tile[down + j][across + k];
    if (z > corner.z && y < w.size.y && x < w.size.x)
      after[OFFSET(w.target, z - 1, y, x)] = next_state(alive, behind + level + ahead);
    behind = level, level = ahead, alive = tile[down + 1][across + 1];
    ww_barrier();
  }
}
