// Correlation with a shared-memory tile, and a thread for each cell of a plane. A block loads its
// tile and the halo around it, so each cell is read from global memory about once, and the boundary
// condition is applied once.
//
// The tile is a ring buffer of FZ planes. A block that covers several planes along z loads one new
// plane for each.
#include "window.h"

#define HEIGHT (THREADS_Y + FY - 1)
#define WIDTH (THREADS_X + FX - 1)

WW_KERNEL(THREADS_X * THREADS_Y) void window_tile(WINDOW_PARAMETERS) {
  WW_SHARED real_t ring[FZ][HEIGHT][WIDTH];
  OPEN_WINDOW;
  const Cell origin = tile_origin(g);
  const ww_u32 thread = ww_thread();  // unsigned: PoCL 5 and 6 miscompile the signed division
  const int thread_y = thread / THREADS_X, thread_x = thread % THREADS_X;
  const int y = origin.y + thread_y, column = origin.x + thread_x;
  const int planes = (int)WW_MIN(g.tile.z, g.size.z - origin.z) + FZ - 1;
  for (int plane = 0; plane < planes; ++plane) {
    for (int at = ww_thread(); at < HEIGHT * WIDTH; at += THREADS_X * THREADS_Y)
      ring[plane % FZ][at / WIDTH][at % WIDTH] =
          value_at(x, g, fill_value, origin.z + plane - RADIUS_Z, origin.y + at / WIDTH - RADIUS_Y,
                   origin.x + at % WIDTH - RADIUS_X);
    const int done = plane - (FZ - 1), z = origin.z + done;
    if (done < 0) continue;
    ww_barrier();
    real_t sum = 0;
    WW_UNROLLED(j, FZ) for (int i = 0; i < FY; ++i) WW_UNROLLED(k, FX) {
      const real_t weight = weights[TAP(j, i, k)];
      if (weight != 0) sum += weight * ring[(done + j) % FZ][thread_y + i][thread_x + k];
    }
    if (is_fixed(g, z, y, column)) sum = ring[(done + RADIUS_Z) % FZ][thread_y + RADIUS_Y][thread_x + RADIUS_X];
    if (y < g.size.y && column < g.size.x) out[OFFSET(g.target, z, y, column)] = sum;
    ww_barrier();
  }
}
