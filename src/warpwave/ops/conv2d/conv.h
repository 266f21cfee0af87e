// For the kernels that are compiled for one shape of filter. Reads the macros CHANNELS (of one group),
// and along y and x WINDOW_, STRIDE_ and DILATION_.
#pragma once
#include "operands.h"

#define GEMM_K (WINDOW_Y * WINDOW_X * CHANNELS)

// A pixel of the result: its window's corner in the image, and its offsets at the first channel.
typedef struct { int y, x; ww_i64 source, target; } Pixel;

WW_FUNCTION Pixel pixel_at(Conv c, int image, int row, int column) {
  const int y = row * STRIDE_Y - c.top, x = column * STRIDE_X - c.left;
  const Pixel pixel = {y, x, OFFSET(c.x, image, 0, y, x), OFFSET(c.out, image, 0, row, column)};
  return pixel;
}

// Those past the end repeat the last one.
WW_FUNCTION Pixel nth_pixel(Conv c, int index) {
  const ww_u32 at = WW_MIN(index, c.pixels - 1), line = at / c.out_width;
  return pixel_at(c, line / c.out_height, line % c.out_height, at % c.out_width);
}

// An index along the implicit GEMM's K, in which the channels run fastest.
typedef struct { int channel, y, x; } KCoord;

WW_FUNCTION KCoord k_coord(ww_u32 index) {
  const ww_u32 tap = index / WW_MAX(CHANNELS, 1);
  const KCoord kc = {(int)(index - tap * CHANNELS), (int)(tap / WINDOW_X), (int)(tap % WINDOW_X)};
  return kc;
}

WW_FUNCTION bool is_in_image(Conv c, Pixel pixel, KCoord kc) {
  return (ww_u32)(pixel.y + kc.y * DILATION_Y) < (ww_u32)c.height &&
         (ww_u32)(pixel.x + kc.x * DILATION_X) < (ww_u32)c.width;
}

// From a pixel's `source`.
WW_FUNCTION ww_i64 k_offset(Conv c, KCoord kc) {
  return OFFSET(c.x, 0, kc.channel, kc.y * DILATION_Y, kc.x * DILATION_X);
}
