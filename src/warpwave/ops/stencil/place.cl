// Writes weights that came from the host among its arguments. Unlike a copy, that neither waits
// nor keeps the call out of a graph.
#include "portable/numbers.h"

typedef struct { WW_TYPE(WEIGHT) at[COUNT]; } Values;

WW_KERNEL(THREADS) void window_place(WW_ARRAY(WW_TYPE(WEIGHT), weights), Values values, int first) {
  WW_OPEN(weights);
  pdl_wait();
  pdl_launch_dependents();
  // An index that only the thread knows would copy all the arguments to its stack first.
  if (ww_thread() == 0) WW_UNROLLED(at, COUNT) weights[first + at] = values.at[at];
}
