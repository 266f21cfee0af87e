// For large products of any type, from the real panels of pack_panels.cl. A work-item computes
// `down` panels of x by ACROSS panels of weights, DEPTH columns at a time. The weights stay in the
// second-level cache, and a tile of TILE_M rows by VECTORS vectors of sums stays in registers.
#include "../gemm.h"

typedef WW_PASTE(WW_C_TYPE(REAL), LANES) reals;

#define TILE (TILE_M * VECTORS)
#define TILE_N (VECTORS * LANES / (1 + COMPLEX))

// OpenCL's own prefetch() is a call on Intel's runtime, which triples the time of a product.
#ifdef __clang__
#define prefetch_to_l2(address) __builtin_prefetch((const void *)(size_t)(address), 0, 2)
#else
#define prefetch_to_l2(address)
#endif

// The next stretch of x starts `next` elements on, too far for the hardware to foresee.
WW_FUNCTION void multiply_tile(reals *totals, bool is_first, __global const real_t *xs,
                               __global const reals *weights, int depth, ww_i64 next) {
  reals sums[TILE];
  WW_UNROLLED(e, TILE) sums[e] = 0;
#pragma unroll 2  // with more, the compiler hoists loads until it runs out of registers
  for (int k = 0; k < depth; ++k, xs += TILE_M, weights += VECTORS) {
    prefetch_to_l2(xs + next);
    WW_UNROLLED(e, TILE) sums[e] = fma((reals)xs[e / VECTORS], weights[e % VECTORS], sums[e]);
  }
  WW_UNROLLED(e, TILE) totals[e] = is_first ? sums[e] : totals[e] + sums[e];
}

WW_FUNCTION void store_tile(Product p, int top, int left, const reals *totals) {
  const int rows = min(TILE_M, p.M - top), columns = min(TILE_N, p.N - left);
  for (int i = 0; i < rows; ++i) {
    const sum_t *sums = (const sum_t *)(totals + i * VECTORS);
    if (columns == TILE_N && p.out_step == 1 && !HAS_ADDEND) {
      __global output_t *const row = p.out + (top + i) * p.out_pitch + left;
      for (int j = 0; j < TILE_N; ++j) row[j] = finished(p, top + i, left + j, sums[j]);
    } else {
      for (int j = 0; j < columns; ++j) store(p, top + i, left + j, sums[j]);
    }
  }
}

WW_KERNEL(1) void product_packed(PRODUCT_PARAMETERS, WW_ARRAY(const real_t, xs),
                                     WW_ARRAY(const real_t, weights), int down) {
  WW_OPEN(xs);
  WW_OPEN(weights);
  reals totals[MAX_DOWN][ACROSS][TILE];
  const int x_panels = WW_CEIL_DIV(shape.M, TILE_M), weight_panels = WW_CEIL_DIV(shape.N, TILE_N);
  // A core's next block is further down, and finds its weights in the cache if K is short.
  const Element at =
      element_of(ww_block(), WW_CEIL_DIV(weight_panels, ACROSS), WW_CEIL_DIV(x_panels, down));
  const int top = at.minor * down, left = at.major * ACROSS;
  const int height = min(down, x_panels - top), width = min(ACROSS, weight_panels - left);
  OPEN_PRODUCT(p, at.job);
  const ww_i64 length = (ww_i64)p.K * (1 + COMPLEX);
  xs += (at.job * x_panels + top) * length * TILE_M;
  __global const reals *const lines =
      (__global const reals *)weights + (at.job * weight_panels + left) * length * VECTORS;

  for (ww_i64 k = 0; k == 0 || k < length; k += DEPTH)
    for (int i = 0; i < height; ++i) {
      const ww_i64 next = (i + 1 < height ? length : DEPTH - i * length) * TILE_M;
      for (int j = 0; j < width; ++j) {
        multiply_tile(totals[i][j], k == 0, xs + (i * length + k) * TILE_M,
                      lines + (j * length + k) * VECTORS, WW_MIN(DEPTH, length - k), next);
        if (k + DEPTH >= length) store_tile(p, (top + i) * TILE_M, (left + j) * TILE_N, totals[i][j]);
      }
    }
}
