// Writes weights that came from the host among its arguments. Unlike a copy, that neither waits
// nor keeps the call out of a graph.
#include "numbers.h"

typedef struct { WW_TYPE(WEIGHT) at[COUNT]; } Values;

WW_KERNEL(THREADS) void window_place(WW_ARRAY(WW_TYPE(WEIGHT), weights), Values values, int first) {
  WW_OPEN(weights);
  wait_for_previous_kernel();
  release_next_kernel();
  for (int at = ww_thread(); at < COUNT; at += THREADS) weights[first + at] = values.at[at];
}
