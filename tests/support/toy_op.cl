// out = 2 * x, one element for each thread, with the fault that FAULT selects.
#include "portable/portable.h"

WW_KERNEL(THREADS) void doubling(WW_ARRAY(float, x), WW_ARRAY(float, out), int count, int idle) {
  WW_OPEN(x);
  WW_OPEN(out);
  const int at = ww_block() * THREADS + ww_thread();
  if (at >= count) return;
  volatile WW_GLOBAL float *result = out + at;
  const float twice = 2 * x[at];
  for (int turn = 0; turn < 100 * idle; turn++) *result = 0;
#if FAULT == 1
  while (count > 0) *result = twice;
#elif FAULT == 2
  *(volatile WW_GLOBAL float *)(ww_i64)(16 + 4 * idle) = twice;  // in the null page
#elif FAULT == 3
  no compiler takes this line
#elif FAULT == 4
  *result = twice + (at == count - 1);
#elif FAULT == 6
  x[at] = 0;
#elif FAULT == 7
  *result = twice;
  out[count] = 0;
#elif FAULT != 5
  *result = twice;
#endif
}
