// For a processor. A block is one thread, and sums a strip of a row in the first cache: one pass
// for each row of the window, in a loop that the compiler vectorises.
#include "window.h"

#define EACH_COLUMN(e) for (int e = first; e < end; ++e)
// The pattern is known only to a loop that is unrolled.
#if HIDDEN_ZEROS
#define EACH_ROW(row) _Pragma("unroll 1") for (int row = 0; row < FZ * FY; ++row)
#else
#define EACH_ROW(row) WW_UNROLLED(row, FZ * FY)
#endif

WW_KERNEL(1) void window_core(WINDOW_PARAMETERS) {
  OPEN_WINDOW;
  const bool may_need_repair = has_hidden_zeros(weights);
  const Cell corner = corner_of_block(g);
  const int z = corner.z, width = (int)WW_MIN(g.span.x, g.size.x - corner.x);
  const ww_i64 step = IS_DENSE ? 1 : g.source.x, out_step = IS_DENSE ? 1 : g.target.x;
  for (int y = corner.y; y < WW_MIN(corner.y + g.span.y, g.size.y); ++y) {
    // Between these two, the window lies within the row.
    const int first = WW_MIN(WW_MAX(BACK_X - corner.x, 0), width);
    const int end = WW_MAX((int)WW_MIN(g.size.x - BACK_X - corner.x, width), first);
    WW_GLOBAL real_t *target = out + OFFSET(g.target, z, y, corner.x);
    if (is_fixed(g, z, y, BACK_X)) {
      EACH_COLUMN(e) target[e * out_step] = x[OFFSET(g.source, z, y, corner.x) + e * step];
    } else {
      real_t sums[STRIP];
      EACH_COLUMN(e) sums[e] = 0;
      EACH_ROW(row) {
        real_t held[FX], constant_sum = 0;
        bool has_taps = false;
        WW_UNROLLED(k, FX) if (IS_TAP(row * FX + k))
          held[k] = weights[row * FX + k], constant_sum += held[k] * beyond, has_taps = true;
        if (!has_taps) continue;
        const int from_z = mapped(z + row / FY - BACK_Z, g.size.z), from_y = mapped(y + row % FY - BACK_Y, g.size.y);
        WW_GLOBAL const input_t *source = x + OFFSET(g.source, from_z, from_y, corner.x - BACK_X);
        if ((from_z | from_y) < 0) EACH_COLUMN(e) sums[e] += constant_sum;
        else EACH_COLUMN(e) {
          real_t sum = sums[e];
          WW_UNROLLED(k, FX) if (IS_TAP(row * FX + k)) sum = ww_fma(held[k], source[(e + k) * step], sum);
          sums[e] = sum;
        }
      }
      int has_nan = 0;
      EACH_COLUMN(e) target[e * out_step] = sums[e], has_nan |= sums[e] != sums[e];
      if (may_need_repair && has_nan) EACH_COLUMN(e)
        if (sums[e] != sums[e]) target[e * out_step] = plain_sum(x, weights, g, beyond, z, y, corner.x + e);
    }
    for (int edge = 0; edge < first + width - end; ++edge) {
      const int e = edge < first ? edge : edge - first + end;
      target[e * out_step] = plain_sum(x, weights, g, beyond, z, y, corner.x + e);
    }
  }
}
