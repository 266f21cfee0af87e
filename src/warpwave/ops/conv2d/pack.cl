// Copies the image and the filters to channels-last in one launch. Zeros fill each group's 16-bit
// channels up to whole vectors. A thread gathers one vector.
#include "digits.h"
#include "operands.h"

#define THREADS 128
#define VEC_SIZE 8
#include "portable/vector_access.h"

// Neighbouring threads have `lanes` neighbouring vectors, and then neighbouring pixels.
typedef struct {
  ImageStrides strides;
  Radix item_blocks, lanes, width, height, group_vectors;
  int channels, vectors;  // of a group, and of a pixel
} Source;

typedef VECTOR_TYPE(input_t) Vector;

WW_FUNCTION void pack(WW_GLOBAL const input_t *source, WW_GLOBAL input_t *copy, Source s, int block) {
  int index = take_digit(&block, s.item_blocks) * THREADS + ww_thread();
  const int lane = take_digit(&index, s.lanes), x = take_digit(&index, s.width), y = take_digit(&index, s.height);
  const int vector = index * s.lanes.value + lane;
  int group = vector;
  const int channel = take_digit(&group, s.group_vectors) * VEC_SIZE;
  source += OFFSET(s.strides, block, (ww_i64)group * s.channels + channel, y, x);
  copy += ((((ww_i64)block * s.height.value + y) * s.width.value + x) * s.vectors + vector) * VEC_SIZE;
  pdl_wait();
  pdl_launch_dependents();
  if (vector >= s.vectors) return;
  Vector values;
  WW_UNROLLED(e, VEC_SIZE) values.at[e] = channel + e < s.channels ? source[e * s.strides.channel] : 0;
  store_aligned((WW_GLOBAL Vector *)copy, values);
}

WW_KERNEL(THREADS) void conv_pack(WW_ARRAY(const input_t, x), WW_ARRAY(input_t, x_copy), Source image,
                                  WW_ARRAY(const input_t, weight), WW_ARRAY(input_t, weight_copy), Source filters,
                                  int image_blocks) {
  WW_OPEN(x); WW_OPEN(x_copy); WW_OPEN(weight); WW_OPEN(weight_copy);
  if (ww_block() < image_blocks) pack(x, x_copy, image, ww_block());
  else pack(weight, weight_copy, filters, ww_block() - image_blocks);
}
