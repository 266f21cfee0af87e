// Stands for another library's norm or activation: it is short, and knows nothing of PDL.
#include "portable/portable.h"

WW_KERNEL(THREADS) void increment(WW_ARRAY(float, values)) {
  WW_OPEN(values);
  values[ww_thread()] += 1.0f;
}
