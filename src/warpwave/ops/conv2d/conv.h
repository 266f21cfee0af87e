// What the convolutions share. Reads the macros of the GEMM's epilogue, CHANNELS (of one group), and
// along y and x WINDOW_, STRIDE_ and DILATION_.
#pragma once
#include "../gemm/epilogue.h"

#define GEMM_K (WINDOW_Y * WINDOW_X * CHANNELS)

typedef struct { ww_i64 item, channel, y, x; } ImageStrides;  // an item is an image or a filter
typedef struct {
  ImageStrides x, weight, out;
  ww_i64 bias_stride;
  int images, height, width, out_height, out_width, top, left, groups, filters;  // of one group
  int pixels;  // of all results
} Conv;

#define CONV_PARAMETERS(weight_type)                                                          \
  WW_ARRAY(const input_t, x), WW_ARRAY(const weight_type, weight), WW_ARRAY(const input_t, bias), \
      WW_ARRAY(output_t, out), Conv c
#define OPEN_CONV \
  WW_OPEN(x); WW_OPEN(weight); WW_OPEN(bias); WW_OPEN(out); pdl_wait(); pdl_launch_dependents()
#define OFFSET(strides, item_, channel_, y_, x_) \
  ((item_) * strides.item + (channel_) * strides.channel + (y_) * strides.y + (x_) * strides.x)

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

// Its N is the filters from `first_filter` on, and its M the pixels.
WW_FUNCTION Epilogue epilogue_of(Conv c, WW_GLOBAL const input_t *bias, WW_GLOBAL output_t *out,
                                 ww_i64 first_filter) {
  const Epilogue epilogue = {bias + first_filter * c.bias_stride, 0, out + first_filter * c.out.channel,
                             c.bias_stride, 0, 0, c.out.x, c.out.channel, c.pixels, c.filters, 1, 1};
  return epilogue;
}

WW_FUNCTION output_t biased(real_t accum, WW_GLOBAL const input_t *bias, Conv c, ww_i64 filter) {
  return output_at(epilogue_of(c, bias, 0, filter), 0, 0, accum, 0);
}
