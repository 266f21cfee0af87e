// Correlation on a CPU. A block is one thread, and goes row by row through STRIP columns.
//
// It keeps the window's rows, with their halo, in a ring buffer in the L1 cache, and accumulates
// ACCUMULATORS SIMD vectors of results at a time in registers.
#include "window.h"

#define ACCUMULATORS 4
#define PITCH (STRIP + WW_CEIL_DIV(FX - 1, LANES) * LANES)
// The compile-time pattern of zeros helps only if the loop is unrolled.
#if RUNTIME_ZEROS
#define EACH_ROW(row) _Pragma("unroll 1") for (int row = 0; row < FZ * FY; ++row)
#else
#define EACH_ROW(row) WW_UNROLLED(row, FZ * FY)
#endif

typedef WW_PASTE(WW_C_TYPE(REAL), LANES) reals;
#define load(address) WW_PASTE(vload, LANES)(0, address)
#define store(value, address) WW_PASTE(vstore, LANES)(value, 0, address)

// Loads `count` cells of a row, from column `left` on, with the boundary condition applied.
WW_FUNCTION void fetch_row(real_t *line, __global const real_t *x, Grid g, real_t fill_value, int z, int y,
                           int left, int count) {
  z = boundary_index(z, g.size.z), y = boundary_index(y, g.size.y);
  __global const real_t *row = x + OFFSET(g.source, z, y, 0);
  int e = 0;
  if ((z | y) < 0) for (; e < count; ++e) line[e] = fill_value;
  while (e < count) {
    const int end = (int)WW_MIN(count, g.size.x - left);
    if (IS_DENSE && left + e >= 0 && e + LANES <= end) {
      for (; e + LANES < end; e += LANES) store(load(row + left + e), line + e);
      store(load(row + left + end - LANES), line + end - LANES), e = end;
    } else {
      const int column = boundary_index(left + e, g.size.x);
      line[e++] = column < 0 ? fill_value : row[column * g.source.x];
    }
  }
}

WW_KERNEL(1) void window_cpu(WINDOW_PARAMETERS) {
  OPEN_WINDOW;
  const Cell origin = tile_origin(g);
  const int z = origin.z, width = (int)WW_MIN(STRIP, g.size.x - origin.x);
  real_t ring[FY][FZ][PITCH] WW_ALIGNED(64);
  for (int fetched = 0; fetched < WW_MIN(g.tile.y, g.size.y - origin.y) + FY - 1; ++fetched) {
    for (int j = 0; j < FZ; ++j)
      fetch_row(ring[fetched % FY][j], x, g, fill_value, z + j - RADIUS_Z, origin.y + fetched - RADIUS_Y,
                origin.x - RADIUS_X, width + FX - 1);
    const int oldest = fetched - (FY - 1), y = origin.y + oldest;
    if (oldest < 0) continue;
    const real_t *lines[FY];
    WW_UNROLLED(i, FY) lines[i] = ring[(oldest + i) % FY][0];
    const real_t *own = lines[RADIUS_Y] + RADIUS_Z * PITCH + RADIUS_X;
    const bool is_fixed_row = is_fixed(g, z, y, RADIUS_X);
    __global real_t *target = out + OFFSET(g.target, z, y, origin.x);
    for (int first = 0; first < width; first += ACCUMULATORS * LANES) {
      reals accum[ACCUMULATORS];
      WW_UNROLLED(v, ACCUMULATORS) accum[v] = is_fixed_row ? load(own + first + v * LANES) : 0;
      if (!is_fixed_row) EACH_ROW(row) WW_UNROLLED(k, FX) {
        const real_t weight = weights[row * FX + k], *line = lines[row % FY] + row / FY * PITCH + first + k;
        if (RUNTIME_ZEROS ? weight != 0 : IS_TAP(row * FX + k))
          WW_UNROLLED(v, ACCUMULATORS) accum[v] = fma((reals)weight, load(line + v * LANES), accum[v]);
      }
      if (IS_DENSE && first + ACCUMULATORS * LANES <= width) {
        WW_UNROLLED(v, ACCUMULATORS) store(accum[v], target + first + v * LANES);
      } else {
        real_t results[ACCUMULATORS * LANES];
        WW_UNROLLED(v, ACCUMULATORS) store(accum[v], results + v * LANES);
        for (int e = 0; e < WW_MIN(ACCUMULATORS * LANES, width - first); ++e)
          target[(first + e) * g.target.x] = results[e];
      }
    }
    for (int edge = 0; MODE == FIXED && edge < 2 * RADIUS_X; ++edge) {
      const ww_i64 e = (edge < RADIUS_X ? edge : g.size.x - 2 * RADIUS_X + edge) - origin.x;
      if (e >= 0 && e < width) target[e * g.target.x] = own[e];
    }
  }
}
