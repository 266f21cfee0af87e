// The implicit product on tensor cores: that of `linear`, with the rows of x gathered from the image.
//
// Channels lie last, in whole vectors. Each filter is a row of TERMS weights, and each pixel of the
// result a row of `c.out.x` elements. With THROUGH_L1, a window's other places find the pixels there.
#include "conv.h"
#include "../gemm/sm80/mma_tile.h"

constexpr int PASSES = TILE_M / PASS_ROWS;

// A pixel in two registers, which is all that the sums leave: its offset in vectors, and a bit for
// each of the window's rows and columns that lies in the image.
struct Origin { int vectors; ww_u32 inside; };
constexpr int FIRST_COLUMN_BIT = 16;

WW_FUNCTION Origin origin_of(Conv c, Pixel pixel) {
  Origin origin = {(int)(pixel.source / VECTOR), 0};
  WW_UNROLLED(i, WINDOW_Y) origin.inside |= ((ww_u32)(pixel.y + i * DILATION_Y) < c.height) << i;
  WW_UNROLLED(j, WINDOW_X) origin.inside |= ((ww_u32)(pixel.x + j * DILATION_X) < c.width) << (FIRST_COLUMN_BIT + j);
  return origin;
}

WW_KERNEL(THREADS) void conv_mma(CONV_PARAMETERS(input_t), int out_aligned) {
  const ww_u32 across = WW_CEIL_DIV(c.filters, TILE_N), panel = blockIdx.x % (c.groups * across);
  const Corner tile = {(int)(blockIdx.x / (c.groups * across) * TILE_M), (int)(panel % across * TILE_N)};
  const ww_i64 group = panel / across, first_filter = group * c.filters;
  const int row = threadIdx.x / ROW_VECTORS, vector = threadIdx.x % ROW_VECTORS;
  c.x.channel = 1;
  x += group * CHANNELS, weight += (first_filter + tile.n) * TERMS;
  Origin origins[PASSES];
  WW_UNROLLED(pass, PASSES) origins[pass] = origin_of(c, nth_pixel(c, tile.m + row + pass * PASS_ROWS));

  const auto copy = [&](ww_u32 buffer, int k) {
    // A slice within one place of the window has the same place in all threads.
    Term term = nth_term(CHANNELS % SLICE_K ? k + vector * VECTOR : k);
    if (CHANNELS % SLICE_K == 0) term.channel += vector * VECTOR;
    const Vector *source = (const Vector *)(x + term_offset(c, term));
    // Past the last term, this asks for a row that no window has.
    const ww_u32 needed = 1 << WW_MIN(term.y, WINDOW_Y) | 1u << (FIRST_COLUMN_BIT + term.x);
    WW_UNROLLED(pass, PASSES)
      copy_async<16, THROUGH_L1>(buffer + swizzled(row, vector) + pass * PASS_ROWS * ROW_BYTES,
                                 source + origins[pass].vectors, needed & ~origins[pass].inside ? 0 : 16);
    copy_slice<TILE_N>(buffer + X_BYTES, weight + k, TERMS, c.filters - tile.n, TERMS - k);
  };
  compute_tile(tile, c.pixels, c.filters, TERMS, copy, out_aligned, bias + first_filter * c.bias_step,
               c.bias_step, out + first_filter, c.out.x);
}
