// What the attention kernels share: their parameters, a sequence's range, and partial results.
//
// A long cache is split among blocks. Each leaves a partial result: the values' weighted sum, the
// largest score and the sum of the weights, both relative to that score. They merge in a fixed order.
#pragma once
#include "portable/numbers.h"
#include "portable/roots.h"

typedef WW_TYPE(INPUT) input_t;
typedef struct { ww_i64 sequence, head, position, element; } Strides;

typedef struct {
  Strides query, keys, values, rotary, out;
  ww_i64 length_stride, start_stride, query_norm_stride, key_norm_stride;
  int kv_heads, group, positions, splits;
} Layout;

// With APPENDS, `query` has the new keys and values after its heads.
#define ATTENTION_PARAMETERS                                                                         \
  WW_ARRAY(const input_t, query), WW_ARRAY(input_t, keys), WW_ARRAY(input_t, values),              \
      WW_ARRAY(const WW_TYPE(LENGTH), lengths), WW_ARRAY(const WW_TYPE(START), starts),            \
      WW_ARRAY(float, partials), WW_ARRAY(input_t, out), Layout layout, float scale
#define ROPE_PARAMETERS \
  WW_ARRAY(const float, rotary), WW_ARRAY(const input_t, query_norm), WW_ARRAY(const input_t, key_norm), float eps

#define HEAD_OFFSET(strides, b, h) ((b) * strides.sequence + (h) * strides.head)
#define HALF_HEAD (HEAD_SIZE / 2)
#define NO_SCORE ww_float(0xff800000u)
// The floats of a partial result, and where its two numbers are.
#define PARTIAL_SIZE (HEAD_SIZE + 4)
#define LARGEST HEAD_SIZE
#define TOTAL (HEAD_SIZE + 1)

// Scores are kept in powers of two. A `scale` of NaN stands for the default.
WW_FUNCTION float score_factor(float scale) {
  return (scale == scale ? scale : 1 / ww_sqrt((float)HEAD_SIZE)) * 1.44269504f;
}

// What is subtracted from the scores. A NaN among them goes on into the weights.
WW_FUNCTION float base_of(float largest) { return largest == NO_SCORE ? 0 : largest; }
WW_FUNCTION float larger(float largest, float score) { return score > largest ? score : largest; }
WW_FUNCTION input_t finished(float sum, float total) { return WW_NARROW(INPUT, total == 0 ? 0 : sum / total); }

// `has_room` says whether the caches have a position `length - 1`.
typedef struct { int start, end, has_room; } Range;

#define CLAMPED(value) ((value) <= 0 ? 0 : (ww_u64)(value) > (ww_u64)layout.positions ? layout.positions : (int)(value))

WW_FUNCTION Range range_of(WW_GLOBAL const WW_TYPE(LENGTH) *lengths, WW_GLOBAL const WW_TYPE(START) *starts,
                           Layout layout, int sequence) {
  const WW_TYPE(LENGTH) length = lengths[sequence * layout.length_stride];
  const WW_TYPE(START) start = HAS_STARTS ? starts[sequence * layout.start_stride] : 0;
  const Range range = {CLAMPED(start), CLAMPED(length), length > 0 && (ww_u64)length <= (ww_u64)layout.positions};
  return range;
}
