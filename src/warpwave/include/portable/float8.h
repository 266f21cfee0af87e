// OCP's small floats: e4m3fn, which has NaN but no infinity, and mxfp4's e2m1 and e8m0.
#pragma once
#include "numbers.h"

typedef ww_u8 ww_float8_e4m3fn;
typedef ww_u8 ww_e8m0;

// None of these computes on a subnormal float32, which a device may flush to zero.
WW_FUNCTION float ww_widen_float8_e4m3fn(ww_u8 stored) {
  const ww_u32 size = stored & 0x7f;
  const float value = size < 8 ? size * (1.0f / 512) : ww_float(size == 0x7f ? 0x7fc00000u : (size + (120 << 3)) << 20);
  return ww_float(ww_bits(value) | (ww_u32)(stored & 0x80) << 24);
}

// Rounds to nearest, ties to even. A finite value saturates at 448, and any other becomes NaN.
WW_FUNCTION ww_u8 ww_narrow_float8_e4m3fn(float value) {
  const ww_u32 bits = ww_bits(value), size = bits & 0x7fffffff, capped = WW_MIN(size, 0x43e00000u);
  // Adding 2^14 leaves the multiples of 2^-9 in the lowest bits.
  const ww_u32 subnormal = ww_bits(ww_float(capped) + 16384.0f) & 15;
  const ww_u32 normal = ((capped + 0x7ffff + (capped >> 20 & 1)) >> 20) - (120 << 3);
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

WW_FUNCTION float ww_widen_e2m1(ww_u32 code) {
  const ww_u32 size = code & 7;
  return ww_float((size < 2 ? size * 0x3f000000 : (size + (126 << 1)) << 22) | (code & 8) << 28);
}

// Rounds to nearest, ties to even, and saturates at 6.
WW_FUNCTION ww_u32 ww_narrow_e2m1(float value) {
  const ww_u32 bits = ww_bits(value), capped = WW_MIN(bits & 0x7fffffff, 0x40c00000u);
  // Adding 2^22 leaves the multiples of a half in the lowest bits.
  const ww_u32 subnormal = ww_bits(ww_float(capped) + 4194304.0f) & 3;
  const ww_u32 normal = ((capped + 0x1fffff + (capped >> 22 & 1)) >> 22) - (126 << 1);
  return (capped < 0x3f800000 ? subnormal : normal) | (bits >> 28 & 8);
}

WW_FUNCTION float ww_widen_e8m0(ww_u8 stored) {
  return ww_float(stored == 255 ? 0x7fc00000u : stored ? (ww_u32)stored << 23 : 0x00400000u);
}
