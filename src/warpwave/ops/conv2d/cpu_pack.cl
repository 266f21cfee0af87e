// The weights as cpu.cl reads them: panels of PANEL filters, k by k, as floats.
#include "conv.h"

WW_KERNEL(1) void conv_cpu_pack(WW_ARRAY(const input_t, weight), WW_ARRAY(float, panels), Conv c) {
  WW_OPEN(weight);
  WW_OPEN(panels);
  const int tiles_n = WW_CEIL_DIV(c.filters, PANEL), left = ww_block() % tiles_n * PANEL;
  weight += ((ww_i64)ww_block() / tiles_n * c.filters + left) * c.weight.item;
  panels += (ww_i64)ww_block() * GEMM_K * PANEL;
  for (int k = 0; k < GEMM_K; ++k, panels += PANEL) {
    const KCoord kc = k_coord(k);
    for (int n = 0; n < PANEL; ++n)
      panels[n] = left + n < c.filters ? WW_WIDEN(INPUT, weight[OFFSET(c.weight, n, kc.channel, kc.y, kc.x)]) : 0;
  }
}
