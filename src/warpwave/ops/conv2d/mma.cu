// Implicit GEMM with `mma.sync`: the tile of mma_tiled.cu, with the rows of A gathered from the image.
//
// Channels lie last, in whole vectors. Each filter is a row of GEMM_K weights, and each pixel of the
// result a row of `c.out.x` elements. With THROUGH_L1, a window's other taps find the pixels there.
// With SPLITS_K, a block has one part of K, and each part has a result of its own.
#include "origin.h"
#include "../gemm/sm80/mma_tile.h"

constexpr int PASSES = BLOCK_M / PASS_ROWS;

WW_KERNEL(THREADS) void conv_mma(CONV_PARAMETERS(input_t), int out_aligned, int split_size) {
  const ww_u32 tiles_n = WW_CEIL_DIV(c.filters, BLOCK_N), part_blocks = c.groups * tiles_n * WW_CEIL_DIV(c.pixels, BLOCK_M);
  const ww_u32 part = SPLITS_K ? blockIdx.x / part_blocks : 0, block = blockIdx.x - part * part_blocks;
  const int first_k = part * split_size, panel = block % (c.groups * tiles_n);
  const Coord tile = {(int)(block / (c.groups * tiles_n) * BLOCK_M), (int)(panel % tiles_n * BLOCK_N)};
  const ww_i64 group = panel / tiles_n, first_filter = group * c.filters;
  const int row = threadIdx.x / ROW_VECTORS, vector = threadIdx.x % ROW_VECTORS;
  c.x.channel = c.out.channel = 1;
  x += group * CHANNELS, weight += (first_filter + tile.n) * GEMM_K, out += (ww_i64)part * c.pixels * c.out.x;
  Origin origins[PASSES];
  WW_UNROLLED(pass, PASSES) origins[pass] = origin_of(c, nth_pixel(c, tile.m + row + pass * PASS_ROWS), VECTOR);

  const auto copy = [&](ww_u32 buffer, int k) {
    k += first_k;
    // A k-tile within one tap of the window has the same tap in all threads.
    KCoord kc = k_coord(CHANNELS % BLOCK_K ? k + vector * VECTOR : k);
    if (CHANNELS % BLOCK_K == 0) kc.channel += vector * VECTOR;
    const Vector *source = (const Vector *)(x + k_offset(c, kc));
    WW_UNROLLED(pass, PASSES)
      cp_async<16, THROUGH_L1>(buffer + swizzled(row, vector) + pass * PASS_ROWS * ROW_BYTES,
                               source + origins[pass].vectors, has_tap(origins[pass], kc) ? 16 : 0);
    copy_k_tile<BLOCK_N>(buffer + A_BYTES, weight + k, GEMM_K, c.filters - tile.n, GEMM_K - k);
  };
  const int columns = SPLITS_K ? min(split_size, GEMM_K - first_k) : GEMM_K;
  compute_tile(tile, columns, copy, epilogue_of(c, bias, out, first_filter), out_aligned);
}
