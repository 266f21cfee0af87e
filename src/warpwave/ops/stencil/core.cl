// For a CPU. A block is one thread, and goes down a strip of a plane. It keeps the window's
// rows, halo and all, in a ring in the first cache, and sums RUN vectors at a time in registers.
#include "window.h"

#define RUN 4
#define PITCH (STRIP + WW_CEIL_DIV(FX - 1, LANES) * LANES)
// The pattern is known only to a loop that is unrolled.
#if HIDDEN_ZEROS
#define EACH_ROW(row) _Pragma("unroll 1") for (int row = 0; row < FZ * FY; ++row)
#else
#define EACH_ROW(row) WW_UNROLLED(row, FZ * FY)
#endif

typedef WW_PASTE(WW_C_TYPE(REAL), LANES) reals;
#define load(address) WW_PASTE(vload, LANES)(0, address)
#define store(value, address) WW_PASTE(vstore, LANES)(value, 0, address)

// `count` cells from column `left` on.
WW_FUNCTION void fetch_row(real_t *line, __global const real_t *x, Grid g, real_t beyond, int z, int y,
                           int left, int count) {
  z = mapped(z, g.size.z), y = mapped(y, g.size.y);
  __global const real_t *row = x + OFFSET(g.source, z, y, 0);
  int e = 0;
  if ((z | y) < 0) for (; e < count; ++e) line[e] = beyond;
  while (e < count) {
    const int end = (int)WW_MIN(count, g.size.x - left);
    if (IS_DENSE && left + e >= 0 && e + LANES <= end) {
      for (; e + LANES < end; e += LANES) store(load(row + left + e), line + e);
      store(load(row + left + end - LANES), line + end - LANES), e = end;
    } else {
      const int column = mapped(left + e, g.size.x);
      line[e++] = column < 0 ? beyond : row[column * g.source.x];
    }
  }
}

WW_KERNEL(1) void window_core(WINDOW_PARAMETERS) {
  OPEN_WINDOW;
  const Cell corner = corner_of_block(g);
  const int z = corner.z, width = (int)WW_MIN(STRIP, g.size.x - corner.x);
  real_t ring[FY][FZ][PITCH] WW_ALIGNED(64);
  for (int turn = 0; turn < WW_MIN(g.span.y, g.size.y - corner.y) + FY - 1; ++turn) {
    for (int j = 0; j < FZ; ++j)
      fetch_row(ring[turn % FY][j], x, g, beyond, z + j - BACK_Z, corner.y + turn - BACK_Y, corner.x - BACK_X,
                width + FX - 1);
    const int oldest = turn - (FY - 1), y = corner.y + oldest;
    if (oldest < 0) continue;
    const real_t *lines[FY];
    WW_UNROLLED(i, FY) lines[i] = ring[(oldest + i) % FY][0];
    const real_t *own = lines[BACK_Y] + BACK_Z * PITCH + BACK_X;
    const bool is_fixed_row = is_fixed(g, z, y, BACK_X);
    __global real_t *target = out + OFFSET(g.target, z, y, corner.x);
    for (int first = 0; first < width; first += RUN * LANES) {
      reals sums[RUN];
      WW_UNROLLED(v, RUN) sums[v] = is_fixed_row ? load(own + first + v * LANES) : 0;
      if (!is_fixed_row) EACH_ROW(row) WW_UNROLLED(k, FX) {
        const real_t weight = weights[row * FX + k], *line = lines[row % FY] + row / FY * PITCH + first + k;
        if (HIDDEN_ZEROS ? weight != 0 : IS_TAP(row * FX + k))
          WW_UNROLLED(v, RUN) sums[v] = fma((reals)weight, load(line + v * LANES), sums[v]);
      }
      if (IS_DENSE && first + RUN * LANES <= width) {
        WW_UNROLLED(v, RUN) store(sums[v], target + first + v * LANES);
      } else {
        real_t results[RUN * LANES];
        WW_UNROLLED(v, RUN) store(sums[v], results + v * LANES);
        for (int e = 0; e < WW_MIN(RUN * LANES, width - first); ++e) target[(first + e) * g.target.x] = results[e];
      }
    }
    for (int edge = 0; MODE == FIXED && edge < 2 * BACK_X; ++edge) {
      const ww_i64 e = (edge < BACK_X ? edge : g.size.x - 2 * BACK_X + edge) - corner.x;
      if (e >= 0 && e < width) target[e * g.target.x] = own[e];
    }
  }
}
