// Zeros the counts, with a thread for each bin. Unless `step` is 0, it also writes the edges
// exactly as NumPy's linspace does, which saves the call a copy from the host.
#include "portable/numbers.h"

WW_KERNEL(THREADS) void histogram_init(WW_ARRAY(WW_TYPE(EDGE), edges), WW_ARRAY(ww_u64, out), int bins
#if WRITES_EDGES
                                       , double origin, double step, double stop
#endif
) {
  WW_OPEN(edges);
  WW_OPEN(out);
  pdl_wait();
  pdl_launch_dependents();
  const int at = ww_block() * THREADS + ww_thread();
  if (at < bins) out[at] = 0;
#if WRITES_EDGES
  // An explicit fma keeps the product's rounding apart from the sum's.
  if (step != 0 && at <= bins)
    edges[at] = WW_NARROW(EDGE, at == bins ? stop : ww_fma((double)at, step, 0.0) + origin);
#endif
}
