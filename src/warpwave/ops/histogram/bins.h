// Which bin an element falls in. Elements of type INPUT and edges of type EDGE are compared as
// NUMBER, and the edges alone decide: arithmetic only finds the nearest of them.
#pragma once
#include "atomics.h"
#include "numbers.h"

typedef WW_TYPE(INPUT) input_t;
typedef WW_TYPE(EDGE) edge_t;
typedef WW_TYPE(NUMBER) number_t;
typedef WW_TYPE(LIMIT) limit_t;

// `scale` turns a distance from the first edge into bins, and then no edge lies further than
// `margin` from its whole number. Integers outside `lowest` and `highest` do not count, even if
// they round to an outer edge.
#define HISTOGRAM_PARAMETERS                                                                 \
  WW_ARRAY(const input_t, x), WW_ARRAY(const edge_t, edges), WW_ARRAY(ww_u64, out), Run run, \
      number_t scale, number_t margin, limit_t lowest, limit_t highest

// The elements, of which each block has a `share`. The first `head` come before an aligned one.
typedef struct { ww_i64 start, step, count, head, share, bins; } Run;

typedef struct {
  WW_GLOBAL const edge_t *edges;
  int count;
  number_t first, last, scale, margin;
  limit_t lowest, highest;
} Bins;

#define OPEN_HISTOGRAM(b)                                                        \
  WW_OPEN(x); WW_OPEN(edges); WW_OPEN(out);                                      \
  x += run.start;                                                                \
  wait_for_previous_kernel();                                                    \
  release_next_kernel();                                                         \
  const Bins b = {edges, (int)run.bins, edge_at(edges, 0), edge_at(edges, run.bins), scale, margin, lowest, highest}

WW_FUNCTION number_t edge_at(WW_GLOBAL const edge_t *edges, int index) {
  return (number_t)WW_WIDEN(EDGE, edges[index]);
}

// -1 for an element outside them all, or a NaN.
WW_FUNCTION int bin_of(Bins b, input_t element) {
  const number_t number = (number_t)WW_WIDEN(INPUT, element);
  bool is_inside = (number >= b.first) & (number <= b.last);
  if (HAS_LIMITS) is_inside &= (element >= b.lowest) & (element <= b.highest);
#if IS_EVEN
  const number_t place = is_inside ? (number - b.first) * b.scale : 0.5f;
  const int nearest = (int)(place + 0.5f);
  const number_t beyond = place - nearest;
  bool is_below = beyond < 0;
  if ((is_below ? -beyond : beyond) <= b.margin) is_below = number < edge_at(b.edges, nearest);
  const int bin = WW_MIN(nearest - is_below, b.count - 1);
#else
  int bin = 0;
  for (int left = b.count; left > 1; left -= left / 2)
    bin += number >= edge_at(b.edges, bin + left / 2) ? left / 2 : 0;
#endif
  return is_inside ? bin : -1;
}

// CUDA gives a block more than 48 KiB of shared memory only if the launch asks for it.
#ifdef __CUDA_ARCH__
#define SHARED_COUNTS(name, count) extern __shared__ ww_u32 name[]
#else
#define SHARED_COUNTS(name, count) WW_SHARED ww_u32 name[count]
#endif
