// OCP's small floats: e4m3fn, which has NaN but no infinity, and mxfp4's e2m1 and e8m0.
#pragma once
#include "simd.h"

typedef ww_u8 ww_float8_e4m3fn;
typedef ww_u8 ww_e8m0;

#define WW_ROUNDER 0x1.8p23f  // adding it to a float leaves the nearest integer in the lowest bits

// None of these computes on a subnormal float32, which a device may flush to zero.
WW_FUNCTION ww_floats ww_widen_float8_e4m3fn(ww_words stored) {
  const ww_words size = stored & 0x7f, normal = size == 0x7f ? 0x7fc00000u : (size + (120 << 3)) << 20;
  const ww_words subnormal = ww_as_words(ww_to_floats(ww_as_ints(size)) * (1.0f / 512));
  return ww_as_floats((size < 8 ? subnormal : normal) | (stored & 0x80) << 24);
}

// Rounds to nearest, ties to even. A finite value saturates at 448, and any other becomes NaN.
WW_FUNCTION ww_words ww_narrow_float8_e4m3fn(ww_floats value) {
  const ww_words bits = ww_as_words(value), size = bits & 0x7fffffff, capped = WW_MIN(size, 0x43e00000u);
  // Adding 2^14 leaves the multiples of 2^-9 in the lowest bits.
  const ww_words subnormal = ww_as_words(ww_as_floats(capped) + 16384.0f) & 15;
  const ww_words normal = ((capped + 0x7ffff + (capped >> 20 & 1)) >> 20) - (120 << 3);
  return (size >= 0x7f800000 ? 0x7f : size < 0x3c800000 ? subnormal : normal) | (bits >> 24 & 0x80);
}

#if __CUDA_ARCH__ >= 890
// Unlike the above, it turns infinity into 448.
WW_FUNCTION ww_u16 ww_saturate_float8_e4m3fn_pair(float low, float high) {
  ww_u16 pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
}
#endif

WW_FUNCTION ww_floats ww_widen_e2m1(ww_words code) {
  const ww_words size = code & 7;
  return ww_as_floats((size < 2 ? size * 0x3f000000 : (size + (126 << 1)) << 22) | (code & 8) << 28);
}

// Rounds to nearest, ties to even, and saturates at 6. As a function of the size, the code is the
// least of three straight lines.
WW_FUNCTION ww_words ww_narrow_e2m1(ww_floats value) {
  const ww_floats size = ww_abs(value);
  const ww_words halves = ww_as_words(size * 2 + WW_ROUNDER), ones = ww_as_words(size + (WW_ROUNDER + 2));
  const ww_words twos = ww_as_words(size * 0.5f + (WW_ROUNDER + 4));
  return (WW_MIN(WW_MIN(halves, ones), WW_MIN(twos, ww_bits(WW_ROUNDER + 7))) & 7) | (ww_as_words(value) >> 28 & 8);
}

WW_FUNCTION float ww_widen_e8m0(ww_u8 stored) {
  return ww_float(stored == 255 ? 0x7fc00000u : stored ? (ww_u32)stored << 23 : 0x00400000u);
}
