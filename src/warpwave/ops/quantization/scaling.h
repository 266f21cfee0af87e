// How a block gets its scale, and an element its code. Reads FORMAT, SCALE and ZERO_POINTS.
//
// Magnitudes are compared as the bits of float32s, among which infinity and NaN are the largest.
#pragma once
#include "quantized.h"

#define SIGN_BIT 0x80000000u
#define INFINITY_BITS 0x7f800000u
#define NAN_BITS 0x7fc00000u
#define LEAST_NORMAL 0x1p-126f

#define LARGEST_float32 0x1.fffffep127f
#define LARGEST_bfloat16 0x1.fep127f
#define LARGEST_float16 65504.0f
#define LARGEST WW_PASTE(LARGEST_, SCALE)

typedef WW_TYPE(SCALE) scale_t;

typedef struct {
  scale_t stored;
  float scale, reciprocal;
  ww_u32 lowest, highest;  // of int4's levels, which count from the zero point, as the bits of level + WW_ROUNDER
  int zero_point;
  bool is_finite;
} Scaling;

// One Newton step makes the product with the reciprocal round as the division would.
#define QUOTIENT(name, type)                                              \
  WW_FUNCTION type name(type dividend, type divisor, type reciprocal) {   \
    const type guess = dividend * reciprocal;                             \
    return ww_fma(-ww_fma(guess, divisor, -dividend), reciprocal, guess); \
  }
QUOTIENT(quotient, float)
QUOTIENT(quotients, ww_floats)

WW_FUNCTION float nearest_integer(float value) { return (float)(int)(ww_bits(value + WW_ROUNDER) - ww_bits(WW_ROUNDER)); }

#if FORMAT == INT4
// Rounding up keeps all elements within half a step of a level, and the scale from becoming zero.
WW_FUNCTION float rounded_up(float size) {
  if (sizeof(scale_t) == 4) return size;
  const ww_u16 nearest = WW_NARROW(SCALE, size);
  return WW_WIDEN(SCALE, nearest + (WW_WIDEN(SCALE, nearest) < size));
}

// `above` and `below` are the largest magnitudes on either side of zero.
WW_FUNCTION void choose_scaling(Scaling *s, ww_u32 above, ww_u32 below) {
  const float far = ww_float(WW_MAX(above, below)), near = ww_float(WW_MIN(above, below));
  // Without zero points, the scale's sign gives the further side the levels that reach 8.
  const float span = ZERO_POINTS ? far * 0.5f + near * 0.5f : near;
  const float step = quotient(span, 7.5f, 1 / 7.5f), least = ZERO_POINTS ? 0 : far * 0.125f;
  const float size = rounded_up(WW_MAX(WW_MAX(step, least), LEAST_NORMAL)), inverse = 1 / size;
  const bool is_negative = !ZERO_POINTS && above > below;
  s->is_finite = WW_MAX(above, below) < INFINITY_BITS && size <= LARGEST;
  s->scale = is_negative ? -size : size, s->reciprocal = is_negative ? -inverse : inverse;
  s->stored = WW_NARROW(SCALE, s->is_finite ? s->scale : ww_float(NAN_BITS));
  const float zero_point = ZERO_POINTS ? nearest_integer(quotient(ww_float(below), size, inverse)) : INT4_ZERO_POINT;
  s->zero_point = s->is_finite ? (int)zero_point : 0;
  // A number that the scale's type holds must not be rounded past that type's range.
  const float top = nearest_integer(quotient(far, size, inverse));
  const float most = top - (top * size > LARGEST && far <= LARGEST);
  s->lowest = ww_bits(WW_ROUNDER - WW_MIN(zero_point, most)), s->highest = ww_bits(WW_ROUNDER + WW_MIN(15 - zero_point, most));
}

#elif FORMAT == MXFP4
// OCP's rule: the largest power of two in the block becomes 4, the largest one in e2m1.
WW_FUNCTION void choose_scaling(Scaling *s, ww_u32 largest, ww_u32 unused) {
  const ww_u32 exponent = (WW_MAX(largest, 2 << 23) >> 23) - 2;
  s->is_finite = largest < INFINITY_BITS;
  s->stored = s->is_finite ? exponent : 255;
  s->reciprocal = ww_float((254 - exponent) << 23);
}

#else
WW_FUNCTION void choose_scaling(Scaling *s, ww_u32 largest, ww_u32 unused) {
  const float top = FORMAT == FP8 ? 448 : 127, exact = quotient(ww_float(largest), top, 1 / top);
  s->is_finite = largest < INFINITY_BITS;
  // It is neither subnormal, which a device may flush to zero, nor so large that dequantising overflows.
  s->scale = ww_float(ww_bits(WW_MAX(exact, LEAST_NORMAL)) - (exact * top > LARGEST));
  s->reciprocal = 1 / s->scale;
  s->stored = s->is_finite ? s->scale : ww_float(NAN_BITS);
}
#endif

// A byte or a nibble.
WW_FUNCTION ww_words encoded(ww_floats value, Scaling s) {
  if (FORMAT == MXFP4) return ww_narrow_e2m1(value * s.reciprocal);
  const ww_floats level = quotients(value, s.scale, s.reciprocal);
  if (FORMAT == FP8) return ww_narrow_float8_e4m3fn(level);
  const ww_words rounded = ww_as_words(level + WW_ROUNDER);
  return FORMAT == INT8 ? rounded & 255 : (WW_MIN(WW_MAX(rounded, s.lowest), s.highest) + s.zero_point) & 15;
}
