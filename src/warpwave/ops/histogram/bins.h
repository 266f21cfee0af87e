// Finds the bin of a sample. Samples of type INPUT and edges of type EDGE are compared as NUMBER.
// Only a comparison with the edges decides: arithmetic just finds the nearest edge.
#pragma once
#include "portable/atomics.h"
#include "portable/numbers.h"

typedef WW_TYPE(INPUT) input_t;
typedef WW_TYPE(EDGE) edge_t;
typedef WW_TYPE(NUMBER) number_t;
typedef WW_TYPE(LIMIT) limit_t;

// `scale` converts a distance from the first edge into bins, and no edge then lies further than
// `margin` from its integer. Integers outside `lowest` and `highest` are not counted, even if they
// round to an outer edge.
#define HISTOGRAM_PARAMETERS                                                                         \
  WW_ARRAY(const input_t, x), WW_ARRAY(const edge_t, edges), WW_ARRAY(ww_u64, out), Samples samples, \
      number_t scale, number_t margin, limit_t lowest, limit_t highest

// Each block counts `per_block` samples. The first `head` samples precede the first aligned one.
typedef struct { ww_i64 start, step, count, head, per_block, bins; } Samples;

typedef struct {
  WW_GLOBAL const edge_t *edges;
  int count;
  number_t first, last, scale, margin;
  limit_t lowest, highest;
} Bins;

#define OPEN_HISTOGRAM(b)                   \
  WW_OPEN(x); WW_OPEN(edges); WW_OPEN(out); \
  x += samples.start;                       \
  pdl_wait();                               \
  pdl_launch_dependents();                  \
  const Bins b = {edges, (int)samples.bins, edge_at(edges, 0), edge_at(edges, samples.bins), \
                  scale, margin, lowest, highest}

WW_FUNCTION number_t edge_at(WW_GLOBAL const edge_t *edges, int index) {
  return (number_t)WW_WIDEN(EDGE, edges[index]);
}

// Samples outside the range get bin -1 or bin `count`.
typedef struct { int bin, nearest_edge; bool is_sure; } Guess;

WW_FUNCTION Guess guess_bin(Bins b, input_t element) {
  Guess guess = {0, 0, false};
#if IS_EVEN
  // Counted from 1, and clamped to the middle of the out-of-range bins. A NaN goes to the first.
  const number_t unbounded = ((number_t)WW_WIDEN(INPUT, element) - b.first) * b.scale + 1;
  const number_t position = WW_MIN(WW_MAX(unbounded, 0.5f), b.count + (number_t)1.5f);
  const int whole = (int)position;
  const number_t off_centre = position - whole - 0.5f;
  guess.bin = whole - 1, guess.nearest_edge = whole - (off_centre < 0);
  guess.is_sure = ww_abs(off_centre) < 0.5f - b.margin;
#endif
  if (HAS_LIMITS && (element < b.lowest || element > b.highest)) guess.bin = -1, guess.is_sure = true;
  return guess;
}

WW_FUNCTION int bin_of(Bins b, input_t element) {
  const Guess guess = guess_bin(b, element);
  if (guess.is_sure) return guess.bin;
  const number_t number = (number_t)WW_WIDEN(INPUT, element);
#if IS_EVEN
  const number_t edge = edge_at(b.edges, guess.nearest_edge);
  return guess.nearest_edge - (guess.nearest_edge == b.count ? number <= edge : number < edge);
#else
  int bin = 0;
  for (int left = b.count; left > 1; left -= left / 2)
    bin += number >= edge_at(b.edges, bin + left / 2) ? left / 2 : 0;
  return number >= b.first && number <= b.last ? bin : -1;
#endif
}

WW_FUNCTION bool is_bin(Bins b, int bin) { return (ww_u32)bin < (ww_u32)b.count; }

// CUDA gives a block more than 48 KiB of shared memory only if the launch asks for it.
#ifdef __CUDA_ARCH__
#define SHARED_COUNTS(name, count) extern __shared__ ww_u32 name[]
#else
#define SHARED_COUNTS(name, count) WW_SHARED ww_u32 name[count]
#endif
