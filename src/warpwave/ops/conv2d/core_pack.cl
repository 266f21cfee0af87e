// The weights as core.cl reads them: panels of PANEL filters, term by term, as floats.
#include "conv.h"

WW_KERNEL(1) void conv_core_pack(WW_ARRAY(const input_t, weight), WW_ARRAY(float, panels), Conv c) {
  WW_OPEN(weight);
  WW_OPEN(panels);
  const int across = WW_CEIL_DIV(c.filters, PANEL), left = ww_block() % across * PANEL;
  weight += ((ww_i64)ww_block() / across * c.filters + left) * c.weight.item;
  panels += (ww_i64)ww_block() * TERMS * PANEL;
  for (int k = 0; k < TERMS; ++k, panels += PANEL) {
    const Term term = nth_term(k);
    for (int n = 0; n < PANEL; ++n)
      panels[n] = left + n < c.filters ? WW_WIDEN(INPUT, weight[OFFSET(c.weight, n, term.channel, term.y, term.x)]) : 0;
  }
}
