// Stores weights from the host, which arrive as kernel arguments, in device memory. One thread
// writes them all. Unlike a memcpy, this neither synchronises nor prevents the call's capture in a
// graph.
#include "portable/numbers.h"

typedef struct { WW_TYPE(WEIGHT) at[COUNT]; } Values;

WW_KERNEL(THREADS) void window_write_weights(WW_ARRAY(WW_TYPE(WEIGHT), weights), Values values, int first) {
  WW_OPEN(weights);
  pdl_wait();
  pdl_launch_dependents();
  // A dynamic index would make the compiler copy all the arguments to local memory first.
  if (ww_thread() == 0) WW_UNROLLED(at, COUNT) weights[first + at] = values.at[at];
}
