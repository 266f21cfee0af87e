// One warp's WARP_M pixels by WARP_N filters, multiplied from vectors of channels in shared memory.
//
// A lane reads READS_M pixels and READS_N filters, and holds THREAD_M by THREAD_N accumulators. A
// warp takes K_STEP vectors of K at a time.
#pragma once
#include "gather.h"

#if TENSOR_CORES
#include "ptx/mma.h"

#define K_STEP 2
#define READS_M (WARP_M / 16)
#define READS_N WW_CEIL_DIV(WARP_N, 16)
#define THREAD_M (WARP_M / 8)
#define THREAD_N (WARP_N / 4)
WW_FUNCTION int read_m(int lane, int i) { return 16 * i + lane % 16; }
WW_FUNCTION int read_n(int lane, int j) { return 16 * j + lane / 16 * 8 + lane % 8; }
WW_FUNCTION int held_m(int lane, int i) { return 8 * i + lane / 4; }
WW_FUNCTION int held_n(int lane, int j) { return j / 2 * 8 + lane % 4 * 2 + j % 2; }

#else

#define K_STEP 1
#define LANES_N (WARP_N == 8 ? 2 : 4)
#define THREAD_M (WARP_M * LANES_N / 32)
#define THREAD_N (WARP_N / LANES_N)
#define READS_M THREAD_M
#define READS_N THREAD_N
// Shared memory serves 16-byte reads twice as fast where pairs of nearby lanes read the same vector.
WW_FUNCTION int read_m(int lane, int i) { return 32 / LANES_N * i + lane / (2 * LANES_N) * 2 + lane % 2; }
WW_FUNCTION int read_n(int lane, int j) { return LANES_N * j + lane / 2 % LANES_N; }
#define held_m read_m
#define held_n read_n

#endif

// The places in a stage, in bytes, of a lane's windows and first filter, and the step to its next.
typedef struct { int windows[READS_M], filter, filter_step; } Reads;
typedef struct { float at[THREAD_M][THREAD_N]; } Accum;

// Takes every `step`-th of the vectors from `k` to `end`. `taps[k]` leads from a window's corner to one.
#define MULTIPLY_PARAMETERS \
  Accum *accum, WW_LOCAL const char *stage, Reads reads, WW_LOCAL const int *taps, int k, int step, int end

#if TENSOR_CORES

// `ldmatrix` takes an address from each lane, so the two halves of an MMA's K may be different taps.
WW_FUNCTION void multiply_step(Accum *accum, ww_u32 patch, ww_u32 filters, const Reads &reads, bool is_half) {
  Vector a[READS_M], b[READS_N];
  WW_UNROLLED(j, READS_N) b[j] = ldmatrix_x4(filters + j * reads.filter_step);
  WW_UNROLLED(i, READS_M) a[i] = ldmatrix_x4(patch + reads.windows[i]);
  if (is_half) {
    WW_UNROLLED(i, READS_M) a[i].word[2] = a[i].word[3] = 0;
    WW_UNROLLED(j, READS_N) b[j].word[1] = b[j].word[3] = 0;
  }
  WW_UNROLLED(i, READS_M) WW_UNROLLED(j, WARP_N / 8) {
    float *const upper = accum->at[2 * i] + 2 * j, *const lower = accum->at[2 * i + 1] + 2 * j;
    float sums[4] = {upper[0], upper[1], lower[0], lower[1]};
    const ww_u32 *const rows = a[i].word, *const columns = b[j / 2].word + j % 2 * 2;
    mma_sync(sums, rows[0], rows[1], rows[2], rows[3], columns[0], columns[1]);
    upper[0] = sums[0], upper[1] = sums[1], lower[0] = sums[2], lower[1] = sums[3];
  }
}

WW_FUNCTION void multiply(MULTIPLY_PARAMETERS) {
  const ww_u32 lane = threadIdx.x % WARP, patch = shared_address(stage), filters = patch + reads.filter + lane / 8 % 2 * 16;
  taps += lane / 16;
  int tap = taps[k];
#pragma unroll 2
  for (; k + 1 < end; k += step) {
    const int next = taps[k + step];
    multiply_step(accum, patch + tap, filters + 16 * k, reads, false);
    tap = next;
  }
  if (k < end) multiply_step(accum, patch + tap, filters + 16 * k, reads, true);
}

#else

WW_FUNCTION void multiply(MULTIPLY_PARAMETERS) {
  WW_LOCAL const char *filter = stage + reads.filter + 16 * k;
  int tap = taps[k];
#pragma unroll 1
  for (; k < end; k += step, filter += 16 * step) {
    Channels a[THREAD_M];
    WW_UNROLLED(i, THREAD_M) a[i] = *(WW_LOCAL const Channels *)(stage + tap + reads.windows[i]);
    tap = taps[k + step];
    WW_UNROLLED(j, THREAD_N) {
      const Channels b = *(WW_LOCAL const Channels *)(filter + j * reads.filter_step);
      WW_UNROLLED(e, LENGTH) WW_UNROLLED(i, THREAD_M)
        accum->at[i][j] = ww_fma(WW_WIDEN(INPUT, a[i].at[e]), WW_WIDEN(INPUT, b.at[e]), accum->at[i][j]);
    }
  }
}

#endif
