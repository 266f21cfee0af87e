// Adds up the parts of a split K in their order, and stores the result. Each part is dense, with its
// channels last if CHANNELS_LAST. A thread has one element, and BATCH of its parts in flight.
#include "digits.h"
#include "operands.h"

#define THREADS 256
#define BATCH 8

typedef struct { Radix filters, height, width; int size, split_k; } Parts;

WW_KERNEL(THREADS) void conv_reduce(WW_ARRAY(const float, partials), WW_ARRAY(const input_t, bias),
                                    WW_ARRAY(output_t, out), Conv c, Parts p) {
  WW_OPEN(partials); WW_OPEN(bias); WW_OPEN(out);
  const int index = ww_block() * THREADS + ww_thread();
  int image = index, filter = CHANNELS_LAST ? take_digit(&image, p.filters) : 0;
  const int x = take_digit(&image, p.width), y = take_digit(&image, p.height);
  if (!CHANNELS_LAST) filter = take_digit(&image, p.filters);
  pdl_wait();
  pdl_launch_dependents();
  if (index >= p.size) return;
  float sum = 0;
#pragma unroll 1
  for (int first = 0; first < p.split_k; first += BATCH) {
    float parts[BATCH];
    WW_UNROLLED(i, BATCH) parts[i] = first + i < p.split_k ? partials[(first + i) * p.size + index] : 0;
    WW_UNROLLED(i, BATCH) sum += parts[i];
  }
  out[OFFSET(c.out, image, filter, y, x)] = biased(sum, bias, c, filter);
}
