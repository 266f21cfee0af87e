// A block brings its tile and the halo round it into shared memory, so each cell is read from
// global memory about once and the edges are dealt with once.
//
// The tile is a ring of FZ planes. A block that spans several along z replaces one plane for each.
#include "window.h"

#define HEIGHT (DOWN + FY - 1)
#define WIDTH (ACROSS + FX - 1)

WW_KERNEL(ACROSS * DOWN) void window_tile(WINDOW_PARAMETERS) {
  WW_SHARED real_t ring[FZ][HEIGHT][WIDTH];
  OPEN_WINDOW;
  const Cell corner = corner_of_block(g);
  const ww_u32 thread = ww_thread();  // divided with a sign, it is 0 throughout under PoCL 5 and 6
  const int down = thread / ACROSS, across = thread % ACROSS;
  const int y = corner.y + down, column = corner.x + across;
  const int planes = (int)WW_MIN(g.span.z, g.size.z - corner.z) + FZ - 1;
  for (int plane = 0; plane < planes; ++plane) {
    for (int at = ww_thread(); at < HEIGHT * WIDTH; at += ACROSS * DOWN)
      ring[plane % FZ][at / WIDTH][at % WIDTH] = value_at(
          x, g, beyond, corner.z + plane - BACK_Z, corner.y + at / WIDTH - BACK_Y, corner.x + at % WIDTH - BACK_X);
    const int done = plane - (FZ - 1), z = corner.z + done;
    if (done < 0) continue;
    ww_barrier();
    real_t sum = 0;
    WW_UNROLLED(j, FZ) for (int i = 0; i < FY; ++i) WW_UNROLLED(k, FX) {
      const real_t weight = weights[TAP(j, i, k)];
      if (weight != 0) sum += weight * ring[(done + j) % FZ][down + i][across + k];
    }
    if (is_fixed(g, z, y, column)) sum = ring[(done + BACK_Z) % FZ][down + BACK_Y][across + BACK_X];
    if (y < g.size.y && column < g.size.x) out[OFFSET(g.target, z, y, column)] = sum;
    ww_barrier();
  }
}
