// A convolution's operands, whose sizes are all run-time values. Reads the macros of the GEMM's epilogue.
#pragma once
#include "../gemm/epilogue.h"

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
#define OPEN_OPERANDS WW_OPEN(x); WW_OPEN(weight); WW_OPEN(bias); WW_OPEN(out)
#define OPEN_CONV OPEN_OPERANDS; pdl_wait(); pdl_launch_dependents()
#define OFFSET(strides, item_, channel_, y_, x_) \
  ((item_) * strides.item + (channel_) * strides.channel + (y_) * strides.y + (x_) * strides.x)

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
