// The top rung: vector loads, and COPIES of every counter in shared memory.
//
// With 32 copies each lane has a bank of its own, so no input makes a warp's additions conflict.
// A lone thread takes turns among the copies, so that equal values do not wait for each other.
// Bytes are counted by value, and only their 256 counts are sorted into bins.
#include "bins.h"
#include "portable/vector_access.h"

#define BY_VALUE (sizeof(input_t) == 1)
typedef VECTOR_TYPE(input_t) Vector;

// Elements outside the bins have a slot on each side, which is cheaper than a branch.
WW_FUNCTION int slot_of(Bins bins, input_t element) {
  return BY_VALUE ? (ww_u8)element : bin_of(bins, element) + 1;
}

WW_FUNCTION void count(WW_LOCAL ww_u32 *counts, int slot, int turn) {
  if (THREADS == 1) ++counts[slot * COPIES + turn % COPIES];
  else ww_atomic_add(counts + (slot * COPIES + (ww_u32)ww_thread() % COPIES), 1u);
}

// Few elements lie near an edge. One branch for a packet skips their code; one for each element
// would be turned into instructions that every element waits for.
WW_FUNCTION void count_packet(WW_LOCAL ww_u32 *counts, Bins bins, Vector packet) {
  int slots[VEC_SIZE];
  bool is_sure = !BY_VALUE;
  WW_UNROLLED(e, VEC_SIZE) {
    const Guess guess = guess_bin(bins, packet.at[e]);
    slots[e] = guess.bin + 1, is_sure &= guess.is_sure;
  }
  if (!is_sure) WW_UNROLLED(e, VEC_SIZE) slots[e] = slot_of(bins, packet.at[e]);
  WW_UNROLLED(e, VEC_SIZE) count(counts, slots[e], e);
}

WW_KERNEL(THREADS) void histogram_replicated(HISTOGRAM_PARAMETERS) {
  SHARED_COUNTS(counts, SLOTS * COPIES);
  const int slots = BY_VALUE ? 256 : (int)run.bins + 2, thread = ww_thread();
#pragma unroll 4
  for (int at = thread; at < slots * COPIES; at += THREADS) counts[at] = 0;
  ww_barrier();
  OPEN_HISTOGRAM(bins);

  const ww_i64 step = STEP(X_ACCESS, run.step), first = run.head + ww_block() * run.share;
  const int own = (int)WW_MIN(run.count - first, run.share);
  WW_GLOBAL const input_t *source = x + first * step;
  int done = 0;
  for (; done + DEPTH * THREADS * VEC_SIZE <= own; done += DEPTH * THREADS * VEC_SIZE) {
    Vector packets[DEPTH];
    WW_UNROLLED(d, DEPTH)
      LOAD_VECTOR(Vector, packets[d], X_ACCESS, source + (done + (d * THREADS + thread) * VEC_SIZE) * step, step);
    WW_UNROLLED(d, DEPTH) count_packet(counts, bins, packets[d]);
  }
#pragma unroll 1
  for (int at = done + thread; at < own; at += THREADS) count(counts, slot_of(bins, source[at * step]), 0);
#pragma unroll 1
  for (int at = thread; ww_block() == 0 && at < (int)run.head; at += THREADS)
    count(counts, slot_of(bins, x[at]), 0);
  ww_barrier();

  for (int slot = thread; slot < slots; slot += THREADS) {
    ww_u32 total = 0;
    WW_UNROLLED(copy, COPIES) total += counts[slot * COPIES + (ww_u32)(copy + thread) % COPIES];
    const int bin = BY_VALUE ? bin_of(bins, (input_t)slot) : slot - 1;
    if (total && is_bin(bins, bin)) add_to_count(out + bin, total);
  }
}
