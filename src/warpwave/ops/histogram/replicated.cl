// The histogram's top rung, which adds vector loads and COPIES of every counter in shared memory. A
// block counts a contiguous range of samples, and merges its counts into the result at the end.
//
// With 32 copies each lane has a bank of its own, so no input makes a warp's atomics conflict. A
// CPU's single thread rotates through the copies, so that equal values form no dependency chain.
// Bytes are counted by value, and only their 256 counts are then sorted into bins.
#include "bins.h"
#include "portable/vector_access.h"

#define BY_VALUE (sizeof(input_t) == 1)
typedef VECTOR_TYPE(input_t) Vector;

// Samples outside the range have a slot at each end, which is cheaper than a branch.
WW_FUNCTION int slot_of(Bins bins, input_t element) {
  return BY_VALUE ? (ww_u8)element : bin_of(bins, element) + 1;
}

WW_FUNCTION void count(WW_LOCAL ww_u32 *counts, int slot, int nth) {
  if (THREADS == 1) ++counts[slot * COPIES + nth % COPIES];
  else ww_atomic_add(counts + (slot * COPIES + (ww_u32)ww_thread() % COPIES), 1u);
}

// Few samples lie near an edge. One branch per vector skips the exact comparison, whereas a branch
// per sample would be predicated, and every sample would pay for it.
WW_FUNCTION void count_vector(WW_LOCAL ww_u32 *counts, Bins bins, Vector vector) {
  int slots[VEC_SIZE];
  bool is_sure = !BY_VALUE;
  WW_UNROLLED(e, VEC_SIZE) {
    const Guess guess = guess_bin(bins, vector.at[e]);
    slots[e] = guess.bin + 1, is_sure &= guess.is_sure;
  }
  if (!is_sure) WW_UNROLLED(e, VEC_SIZE) slots[e] = slot_of(bins, vector.at[e]);
  WW_UNROLLED(e, VEC_SIZE) count(counts, slots[e], e);
}

WW_KERNEL(THREADS) void histogram_replicated(HISTOGRAM_PARAMETERS) {
  SHARED_COUNTS(counts, SLOTS * COPIES);
  const int slots = BY_VALUE ? 256 : (int)samples.bins + 2, thread = ww_thread();
#pragma unroll 4
  for (int at = thread; at < slots * COPIES; at += THREADS) counts[at] = 0;
  ww_barrier();
  OPEN_HISTOGRAM(bins);

  const ww_i64 step = STEP(X_ACCESS, samples.step), first = samples.head + ww_block() * samples.per_block;
  const int own = (int)WW_MIN(samples.count - first, samples.per_block);
  WW_GLOBAL const input_t *source = x + first * step;
  int done = 0;
  for (; done + UNROLL * THREADS * VEC_SIZE <= own; done += UNROLL * THREADS * VEC_SIZE) {
    Vector vectors[UNROLL];
    WW_UNROLLED(d, UNROLL)
      LOAD_VECTOR(Vector, vectors[d], X_ACCESS, source + (done + (d * THREADS + thread) * VEC_SIZE) * step, step);
    WW_UNROLLED(d, UNROLL) count_vector(counts, bins, vectors[d]);
  }
#pragma unroll 1
  for (int at = done + thread; at < own; at += THREADS) count(counts, slot_of(bins, source[at * step]), 0);
#pragma unroll 1
  for (int at = thread; ww_block() == 0 && at < (int)samples.head; at += THREADS)
    count(counts, slot_of(bins, x[at]), 0);
  ww_barrier();

  for (int slot = thread; slot < slots; slot += THREADS) {
    ww_u32 total = 0;
    WW_UNROLLED(copy, COPIES) total += counts[slot * COPIES + (ww_u32)(copy + thread) % COPIES];
    const int bin = BY_VALUE ? bin_of(bins, (input_t)slot) : slot - 1;
    if (total && is_bin(bins, bin)) atomic_add_u64(out + bin, total);
  }
}
