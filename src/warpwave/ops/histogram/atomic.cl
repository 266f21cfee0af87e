// The first four rungs of the histogram, and the kernel for more bins than shared memory holds. A
// block counts a contiguous range of samples, and its threads stride through it.
//
// 1. Every sample atomically adds one to its bin in global memory.
// 2. With SLOTS (privatisation), a block counts in shared memory, and adds its counts to the result
//    at the end.
// 3. With more samples per block (coarsening), clearing and merging those counts is amortised.
// 4. With AGGREGATES, a thread counts a run of equal bins in a register, so that equal values do
//    not contend for one counter.
#include "bins.h"

WW_KERNEL(THREADS) void histogram_atomic(HISTOGRAM_PARAMETERS) {
#if SLOTS
  SHARED_COUNTS(counts, SLOTS);
  for (int bin = ww_thread(); bin < (int)samples.bins; bin += THREADS) counts[bin] = 0;
  ww_barrier();
#define ADD(bin, amount) if (is_bin(bins, bin)) ww_atomic_add(counts + bin, amount)
#else
#define ADD(bin, amount) if (is_bin(bins, bin)) atomic_add_u64(out + bin, amount)
#endif
  OPEN_HISTOGRAM(bins);
  const ww_i64 first = ww_block() * samples.per_block, end = WW_MIN(first + samples.per_block, samples.count);
  int run_bin = -1;
  ww_u32 run_length = 0;
  for (ww_i64 at = first + ww_thread(); at < end; at += THREADS) {
    const int bin = bin_of(bins, x[at * samples.step]);
    if (!AGGREGATES || bin != run_bin) {
      ADD(run_bin, run_length);
      run_bin = bin, run_length = 0;
    }
    ++run_length;
  }
  ADD(run_bin, run_length);
#if SLOTS
  ww_barrier();
  for (int bin = ww_thread(); bin < bins.count; bin += THREADS)
    if (counts[bin]) atomic_add_u64(out + bin, counts[bin]);
#endif
}
