// Merges the splits' partial results in their order. A block has one query head.
#include "attention.h"

WW_KERNEL(THREADS) void attention_merge(WW_ARRAY(const float, partials), WW_ARRAY(input_t, out), Layout layout) {
  WW_OPEN(partials); WW_OPEN(out);
  const int heads = layout.kv_heads * layout.group;
  partials += (ww_i64)ww_block() * layout.splits * PARTIAL_SIZE;
  out += HEAD_OFFSET(layout.out, ww_block() / heads, ww_block() % heads);
  pdl_launch_dependents();
  pdl_wait();
  for (int at = ww_thread(); at < HEAD_SIZE; at += THREADS) {
    float largest = NO_SCORE, sum = 0, total = 0;
    // In one pass, so that the loads of several splits are in flight.
#pragma unroll 8
    for (int split = 0; split < layout.splits; ++split) {
      WW_GLOBAL const float *const partial = partials + split * PARTIAL_SIZE;
      const float before = largest;
      largest = larger(largest, partial[LARGEST]);
      const float decay = ww_exp2(before - base_of(largest)), weight = ww_exp2(partial[LARGEST] - base_of(largest));
      sum = sum * decay + weight * partial[at], total = total * decay + weight * partial[TOTAL];
    }
    out[at * layout.out.element] = finished(sum, total);
  }
}
