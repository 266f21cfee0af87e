// For large GEMMs of any type, on the real panels of pack_panels.cl, as in BLIS. A work-item computes
// `panels_m` panels of A by PANELS_N panels of B, DEPTH columns at a time. B stays in the L2 cache,
// and the microkernel keeps BLOCK_M rows by VECTORS vectors of accumulators in registers.
#include "../gemm.h"

typedef WW_PASTE(WW_C_TYPE(REAL), LANES) reals;

#define TILE (BLOCK_M * VECTORS)
#define BLOCK_N (VECTORS * LANES / (1 + COMPLEX))

// OpenCL's own prefetch() is a call on Intel's runtime, which triples the time of a GEMM.
#ifdef __clang__
#define prefetch_to_l2(address) __builtin_prefetch((const void *)(size_t)(address), 0, 2)
#else
#define prefetch_to_l2(address)
#endif

// The next k-tile of A starts `next` elements on, too far for the hardware prefetcher.
WW_FUNCTION void multiply_tile(reals *totals, bool is_first, __global const real_t *a_tile,
                               __global const reals *b_tile, int depth, ww_i64 next) {
  reals accum[TILE];
  WW_UNROLLED(e, TILE) accum[e] = 0;
#pragma unroll 2  // with more, the compiler hoists loads until it runs out of registers
  for (int k = 0; k < depth; ++k, a_tile += BLOCK_M, b_tile += VECTORS) {
    prefetch_to_l2(a_tile + next);
    WW_UNROLLED(e, TILE) accum[e] = fma((reals)a_tile[e / VECTORS], b_tile[e % VECTORS], accum[e]);
  }
  WW_UNROLLED(e, TILE) totals[e] = is_first ? accum[e] : totals[e] + accum[e];
}

WW_FUNCTION void store_tile(Gemm p, int top, int left, const reals *totals) {
  const int rows = min(BLOCK_M, p.M - top), columns = min(BLOCK_N, p.N - left);
  for (int i = 0; i < rows; ++i) {
    const accum_t *accum = (const accum_t *)(totals + i * VECTORS);
    if (columns == BLOCK_N && p.epilogue.out_col_stride == 1 && !HAS_BIAS && !HAS_RESIDUAL) {
      __global output_t *const row = out_row(p, top + i) + left;
      for (int j = 0; j < BLOCK_N; ++j) row[j] = finished(p, top + i, left + j, accum[j]);
    } else {
      for (int j = 0; j < columns; ++j) store(p, top + i, left + j, accum[j]);
    }
  }
}

WW_KERNEL(1) void gemm_packed(GEMM_PARAMETERS, WW_ARRAY(const real_t, a_tile),
                              WW_ARRAY(const real_t, b_tile), int panels_m) {
  WW_OPEN(a_tile);
  WW_OPEN(b_tile);
  reals totals[MAX_PANELS_M][PANELS_N][TILE];
  const int a_panels = WW_CEIL_DIV(shape.M, BLOCK_M), b_panels = WW_CEIL_DIV(shape.N, BLOCK_N);
  // A core's next block is further down, and finds its part of B in the cache if K is short.
  const Element at =
      element_of(ww_block(), WW_CEIL_DIV(b_panels, PANELS_N), WW_CEIL_DIV(a_panels, panels_m));
  const int top = at.minor * panels_m, left = at.major * PANELS_N;
  const int height = min(panels_m, a_panels - top), width = min(PANELS_N, b_panels - left);
  OPEN_GEMM(p, at.job);
  const ww_i64 length = (ww_i64)p.K * (1 + COMPLEX);
  a_tile += (at.job * a_panels + top) * length * BLOCK_M;
  __global const reals *const lines =
      (__global const reals *)b_tile + (at.job * b_panels + left) * length * VECTORS;

  for (ww_i64 k = 0; k == 0 || k < length; k += DEPTH)
    for (int i = 0; i < height; ++i) {
      const ww_i64 next = (i + 1 < height ? length : DEPTH - i * length) * BLOCK_M;
      for (int j = 0; j < width; ++j) {
        multiply_tile(totals[i][j], k == 0, a_tile + (i * length + k) * BLOCK_M,
                      lines + (j * length + k) * VECTORS, WW_MIN(DEPTH, length - k), next);
        if (k + DEPTH >= length) store_tile(p, (top + i) * BLOCK_M, (left + j) * BLOCK_N, totals[i][j]);
      }
    }
}
