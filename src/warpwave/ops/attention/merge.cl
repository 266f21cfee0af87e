// Merges the splits' partial results in their order. A block has one query head.
#include "attention.h"

// So many splits are loaded at once, since a GPU's time here is the latency of L2.
#define IN_FLIGHT (THREADS == 1 ? 1 : 32)

WW_KERNEL(THREADS) void attention_merge(WW_ARRAY(const float, partials), WW_ARRAY(input_t, out), Layout layout) {
  WW_OPEN(partials); WW_OPEN(out);
  const int heads = layout.kv_heads * layout.group;
  partials += (ww_i64)ww_block() * layout.splits * PARTIAL_SIZE;
  out += HEAD_OFFSET(layout.out, ww_block() / heads, ww_block() % heads);
  pdl_launch_dependents();
  pdl_wait();
  for (int at = ww_thread(); at < HEAD_SIZE; at += THREADS) {
    float largest = NO_SCORE, sum = 0, total = 0;
    for (int first = 0; first < layout.splits; first += IN_FLIGHT) {
      float scores[IN_FLIGHT], sums[IN_FLIGHT], totals[IN_FLIGHT];
      WW_UNROLLED(i, IN_FLIGHT) {
        WW_GLOBAL const float *const partial = partials + WW_MIN(first + i, layout.splits - 1) * PARTIAL_SIZE;
        scores[i] = partial[LARGEST], sums[i] = partial[at], totals[i] = partial[TOTAL];
      }
      const float before = largest;
      WW_UNROLLED(i, IN_FLIGHT) largest = larger(largest, scores[i]);
      const float decay = ww_exp2(before - base_of(largest));
      sum *= decay, total *= decay;
      WW_UNROLLED(i, IN_FLIGHT) {
        const float weight = ww_exp2(scores[i] - base_of(largest));
        const bool counts = first + i < layout.splits;
        sum += counts ? weight * sums[i] : 0, total += counts ? weight * totals[i] : 0;
      }
    }
    out[at * layout.out.element] = finished(sum, total);
  }
}
