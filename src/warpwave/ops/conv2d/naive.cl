// By the definition: a thread for each result. With CHANNELS_LAST, neighbours differ in the filter.
#include "conv.h"

WW_KERNEL(THREADS) void conv_naive(CONV_PARAMETERS(input_t)) {
  OPEN_CONV;
  const ww_i64 index = (ww_i64)ww_block() * THREADS + ww_thread(), filters = (ww_i64)c.groups * c.filters;
  if (index >= filters * c.pixels) return;
  const ww_i64 filter = CHANNELS_LAST ? index % filters : index / c.pixels;
  const Pixel pixel = nth_pixel(c, CHANNELS_LAST ? index / filters : index % c.pixels);
  x += filter / c.filters * CHANNELS * c.x.channel;
  real_t accum = 0;
#pragma unroll 1
  for (int k = 0; k < GEMM_K; ++k) {
    const KCoord kc = k_coord(k);
    const real_t value = is_in_image(c, pixel, kc) ? WW_WIDEN(INPUT, x[pixel.source + k_offset(c, kc)]) : 0;
    accum += value * WW_WIDEN(INPUT, weight[OFFSET(c.weight, filter, kc.channel, kc.y, kc.x)]);
  }
  out[pixel.target + filter * c.out.channel] = biased(accum, bias, c, filter);
}
