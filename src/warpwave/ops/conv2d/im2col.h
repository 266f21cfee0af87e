// The loads of the Hopper convolutions, whose TMA gathers the GEMM's A from the image.
//
// A k-tile has 64 channels at one tap of the window. In im2col mode TMA walks from a tile's first
// pixel through rows and images, and fills the padding, and channels past the last, with zeros.
#pragma once
#include "../gemm/sm90/mainloop.h"
#include "portable/divisor.h"

typedef struct {
  Divisor out_height, out_width, window_width, tap_k_tiles;
  int top, left;  // the padding
  int stride_y, stride_x, dilation_y, dilation_x;
} Im2colParams;

// `row` is a pixel of the result, or a filter. B's tensor map has an axis for the taps.
WW_FUNCTION void load_im2col(OperandLoader &loader, const TensorMap &map, const Im2colParams &image, ww_u32 row,
                             ww_u32 first_k_tile, int end_k_tile) {
  const ww_u32 line = row / image.out_width, item = line / image.out_height;
  const int y = (int)(line - item * image.out_height.value) * image.stride_y - image.top;
  const int x = (int)(row - line * image.out_width.value) * image.stride_x - image.left;
  ww_u32 tap = first_k_tile / image.tap_k_tiles, within = first_k_tile % image.tap_k_tiles;
  ww_u32 tap_y = tap / image.window_width, tap_x = tap % image.window_width;
  loader.producer.fill(first_k_tile, end_k_tile, [&](ww_u32 to, int, ww_u32 full) {
    const int channel = within * BLOCK_K;
    if (loader.is_a)
      tma_load_im2col(to, map, {channel, x, y, (int)item}, tap_y * image.dilation_y, tap_x * image.dilation_x,
                      full, loader.options);
    else
      tma_load(to, map, {channel, (int)row, (int)tap}, full, loader.options);
    if (++within == image.tap_k_tiles.value) within = 0, ++tap, ++tap_x;
    if (tap_x == image.window_width.value) tap_x = 0, ++tap_y;
  });
}
