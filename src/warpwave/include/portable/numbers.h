// Element types by their NumPy names. 16-bit floats are stored as integers and computed on as
// float, so no device needs half-precision arithmetic.
//
//   WW_TYPE(bfloat16) stored = WW_NARROW(bfloat16, 1.0f);  float value = WW_WIDEN(bfloat16, stored);
#pragma once
#include "portable.h"

typedef ww_u16 ww_bfloat16;
typedef ww_u16 ww_float16;
typedef float ww_float32;
typedef struct WW_ALIGNED(8) { float re, im; } ww_complex64;

#define WW_TYPE(name) WW_PASTE(ww_, name)
#define WW_WIDEN(name, stored) WW_PASTE(ww_widen_, name)(stored)
#define WW_NARROW(name, value) WW_PASTE(ww_narrow_, name)(value)

// The C keyword, of which OpenCL's vector types are made.
#define WW_C_TYPE(name) WW_PASTE(ww_c_, name)
#define ww_c_float32 float
#define ww_c_float64 double

#define WW_STORED_AS_COMPUTED(name)                                            \
  WW_FUNCTION ww_##name ww_widen_##name(ww_##name stored) { return stored; } \
  WW_FUNCTION ww_##name ww_narrow_##name(ww_##name value) { return value; }
WW_STORED_AS_COMPUTED(float32)
WW_STORED_AS_COMPUTED(complex64)

#define WW_INTEGER(name, type) typedef type ww_##name; WW_STORED_AS_COMPUTED(name)
WW_INTEGER(int8, signed char)
WW_INTEGER(int16, short)
WW_INTEGER(int32, int)
WW_INTEGER(int64, ww_i64)
WW_INTEGER(uint8, ww_u8)
WW_INTEGER(uint16, ww_u16)
WW_INTEGER(uint32, ww_u32)
WW_INTEGER(uint64, ww_u64)

// Some compilers define `bool` as a macro, so this type's name is spelled out.
typedef ww_u8 ww_boolean;
WW_FUNCTION ww_u8 ww_widen_boolean(ww_u8 stored) { return stored != 0; }
WW_FUNCTION ww_u8 ww_narrow_boolean(ww_u64 value) { return value != 0; }

#ifdef WW_HAS_FLOAT64
typedef double ww_float64;
typedef struct WW_ALIGNED(16) { double re, im; } ww_complex128;
WW_STORED_AS_COMPUTED(float64)
WW_STORED_AS_COMPUTED(complex128)
#endif

WW_FUNCTION float ww_widen_bfloat16(ww_u16 stored) { return ww_float((ww_u32)stored << 16); }

// Rounds to nearest, ties to even. The carry could turn a NaN into a number, hence its own case.
WW_FUNCTION ww_u16 ww_narrow_bfloat16(float value) {
#if __CUDA_ARCH__ >= 800
  ww_u16 stored;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(stored) : "f"(value));
  return stored;
#else
  const ww_u32 bits = ww_bits(value);
  return value != value ? 0x7fff : (ww_u16)((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
#endif
}

#if defined(__OPENCL_VERSION__)
WW_FUNCTION float ww_widen_float16(ww_u16 stored) { return vload_half(0, (const half *)&stored); }
WW_FUNCTION ww_u16 ww_narrow_float16(float value) {
  ww_u16 stored;
  vstore_half_rte(value, 0, (half *)&stored);
  return stored;
}
#elif defined(__HIP__)
WW_FUNCTION float ww_widen_float16(ww_u16 stored) { return __builtin_bit_cast(_Float16, stored); }
WW_FUNCTION ww_u16 ww_narrow_float16(float value) {
  return __builtin_bit_cast(ww_u16, (_Float16)value);
}
#else
WW_FUNCTION float ww_widen_float16(ww_u16 stored) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(stored));
  return value;
}
WW_FUNCTION ww_u16 ww_narrow_float16(float value) {
  ww_u16 stored;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(stored) : "f"(value));
  return stored;
}
#endif
