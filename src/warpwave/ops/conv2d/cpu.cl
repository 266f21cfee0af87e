// For a CPU. A block is one thread, with one panel of VECTORS vectors of filters and `tiles` tiles
// of PIXELS pixels. A tile's accumulators stay in registers, and the image is read where it lies.
#include "conv.h"

#define PANEL (VECTORS * LANES)
#define EACH_ACCUM(p, v) WW_UNROLLED(p, PIXELS) WW_UNROLLED(v, VECTORS)

typedef WW_PASTE(float, LANES) reals;

// One tap of the window. Bit p of `inside` says that pixel p sees the image there.
WW_FUNCTION void add_channels(reals accum[PIXELS][VECTORS], __global const input_t *x, const Pixel *pixels,
                              ww_i64 step, ww_u32 inside, __global const reals *weights) {
#pragma unroll 1
  for (int channel = 0; channel < CHANNELS; ++channel, x += step, weights += VECTORS) WW_UNROLLED(p, PIXELS) {
    const float value = inside >> p & 1 ? WW_WIDEN(INPUT, x[pixels[p].source]) : 0;
    WW_UNROLLED(v, VECTORS) accum[p][v] = fma((reals)value, weights[v], accum[p][v]);
  }
}

WW_KERNEL(1) void conv_cpu(CONV_PARAMETERS(float), int tiles) {
  OPEN_CONV;
  const int chunks = WW_CEIL_DIV(c.pixels, tiles * PIXELS), tiles_n = WW_CEIL_DIV(c.filters, PANEL);
  const ww_i64 panel = ww_block() / chunks, group = panel / tiles_n;
  const int left = panel % tiles_n * PANEL, columns = WW_MIN(PANEL, c.filters - left);
  const int first = ww_block() % chunks * tiles * PIXELS, end = WW_MIN(first + tiles * PIXELS, c.pixels);
  x += group * CHANNELS * c.x.channel;
  for (int top = first; top < end; top += PIXELS) {
    Pixel pixels[PIXELS];
    WW_UNROLLED(p, PIXELS) pixels[p] = nth_pixel(c, top + p);
    reals accum[PIXELS][VECTORS];
    EACH_ACCUM(p, v) accum[p][v] = 0;
#pragma unroll 1
    for (int k = 0; k < GEMM_K; k += CHANNELS) {
      const KCoord kc = k_coord(k);
      __global const reals *weights = (__global const reals *)weight + (panel * GEMM_K + k) * VECTORS;
      ww_u32 inside = 0;
      WW_UNROLLED(p, PIXELS) inside |= is_in_image(c, pixels[p], kc) << p;
      const ww_u32 all = (1 << PIXELS) - 1;
      if (inside == all) add_channels(accum, x + k_offset(c, kc), pixels, c.x.channel, all, weights);
      else add_channels(accum, x + k_offset(c, kc), pixels, c.x.channel, inside, weights);
    }
    reals totals[PIXELS][VECTORS];  // a copy, so that every index into `accum` is a constant
    EACH_ACCUM(p, v) totals[p][v] = accum[p][v];
    const ww_i64 filter = group * c.filters + left, step = IS_OUT_ADJACENT ? 1 : c.out.channel;
    WW_UNROLLED(p, PIXELS) if (top + p < end) for (int n = 0; n < columns; ++n)
      out[pixels[p].target + (filter + n) * step] = biased(((const float *)totals[p])[n], bias, c, filter + n);
  }
}
