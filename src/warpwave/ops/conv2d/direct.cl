// For few channels in a group, as in a depthwise convolution, where a GEMM would have no columns.
//
// A thread has PIXELS neighbours in a row, and loads each value once for all that see it. It has
// VEC_SIZE filters, which if more than one are each a group with a single channel.
#include "conv.h"
#include "portable/vector_access.h"

#define SPAN ((PIXELS - 1) * STRIDE_X + (WINDOW_X - 1) * DILATION_X + 1)
#if WINDOW_Y * WINDOW_X <= 9
#define EACH_ROW(i) WW_UNROLLED(i, WINDOW_Y)
#else
#define EACH_ROW(i) _Pragma("unroll 1") for (int i = 0; i < WINDOW_Y; ++i)
#endif

typedef VECTOR_TYPE(input_t) Vector;

WW_KERNEL(THREADS) void conv_direct(CONV_PARAMETERS(input_t)) {
  OPEN_CONV;
  const ww_u32 index = (ww_u32)ww_block() * THREADS + ww_thread(), vectors = c.groups * c.filters / VEC_SIZE;
  const ww_u32 tiles_n = WW_CEIL_DIV(c.out_width, PIXELS), tiles = c.images * c.out_height * tiles_n;
  if (index >= vectors * tiles) return;
  const ww_u32 filter = (CHANNELS_LAST ? index % vectors : index / tiles) * VEC_SIZE;
  const ww_u32 tile = CHANNELS_LAST ? index / vectors : index % tiles, line = tile / tiles_n;
  const int column = tile % tiles_n * PIXELS;
  const Pixel first = pixel_at(c, line / c.out_height, line % c.out_height, column);
  x += first.source + filter / c.filters * CHANNELS * c.x.channel;

  float accum[PIXELS][VEC_SIZE];
  WW_UNROLLED(p, PIXELS) WW_UNROLLED(e, VEC_SIZE) accum[p][e] = 0;
#pragma unroll 1
  for (int channel = 0; channel < CHANNELS; ++channel) EACH_ROW(i) {
    Vector weights[WINDOW_X];
    WW_UNROLLED(j, WINDOW_X)
      LOAD_VECTOR(Vector, weights[j], WEIGHT_ACCESS, weight + OFFSET(c.weight, filter, channel, i, j), c.weight.item);
    const bool has_row = (ww_u32)(first.y + i * DILATION_Y) < (ww_u32)c.height;
    WW_UNROLLED(at, SPAN) {
      Vector values = {{0}};
      if (has_row && (ww_u32)(first.x + at) < (ww_u32)c.width)
        LOAD_VECTOR(Vector, values, X_ACCESS, x + OFFSET(c.x, 0, channel, i * DILATION_Y, at), c.x.channel);
      WW_UNROLLED(p, PIXELS) WW_UNROLLED(j, WINDOW_X) if (p * STRIDE_X + j * DILATION_X == at)
        WW_UNROLLED(e, VEC_SIZE)
          accum[p][e] = ww_fma(WW_WIDEN(INPUT, values.at[e]), WW_WIDEN(INPUT, weights[j].at[e]), accum[p][e]);
    }
  }
  WW_UNROLLED(p, PIXELS) if (column + p < c.out_width) {
    Vector results;
    WW_UNROLLED(e, VEC_SIZE) results.at[e] = biased(accum[p][e], bias, c, filter + e);
    STORE_VECTOR(Vector, results, OUT_ACCESS, out + first.target + OFFSET(c.out, 0, filter, 0, p), c.out.channel);
  }
}
