// Arithmetic that is written once for a GPU's scalars and a CPU's vectors, which OpenCL's compilers
// do not find by themselves. With WW_SIMD = 16, each type here holds so many elements, and `?:`
// selects among them. Otherwise they are the scalars of numbers.h.
#pragma once
#include "numbers.h"

#ifndef WW_SIMD
#define WW_SIMD 1
#endif

#if WW_SIMD == 1
typedef float ww_floats;
typedef ww_u32 ww_words;
typedef int ww_ints;
#define ww_as_words(floats) ww_bits(floats)
#define ww_as_floats(words) ww_float(words)
#define ww_as_ints(words) ((int)(words))
#define ww_to_floats(integers) ((float)(integers))
#define WW_SIMD_TYPE(name) WW_TYPE(name)
#define WW_SIMD_WIDEN(name, stored) ((float)WW_WIDEN(name, stored))
#define WW_SIMD_FOLD(name, type, combine) WW_FUNCTION type name(type all) { return all; }

#else
typedef float16 ww_floats, ww_simd_float32;
typedef uint16 ww_words;
typedef int16 ww_ints;
typedef ushort16 ww_simd_bfloat16, ww_simd_float16;
#define ww_as_words(floats) as_uint16(floats)
#define ww_as_floats(words) as_float16(words)
#define ww_as_ints(words) as_int16(words)
#define ww_to_floats(integers) convert_float16(integers)
#define WW_SIMD_TYPE(name) WW_PASTE(ww_simd_, name)
#define WW_SIMD_WIDEN(name, stored) WW_PASTE(ww_simd_widen_, name)(stored)
#define WW_SIMD_NARROW(name, floats) WW_PASTE(ww_simd_narrow_, name)(floats)
// Defines a function that combines the elements of a vector, in a fixed order.
#define WW_SIMD_FOLD(name, type, combine)             \
  WW_FUNCTION type name(type##16 all) {               \
    const type##8 eight = combine(all.lo, all.hi);    \
    const type##4 four = combine(eight.lo, eight.hi); \
    const type##2 two = combine(four.lo, four.hi);    \
    return combine(two.lo, two.hi);                   \
  }

WW_FUNCTION float16 ww_simd_widen_float32(float16 stored) { return stored; }
WW_FUNCTION float16 ww_simd_widen_bfloat16(ushort16 stored) { return as_float16(convert_uint16(stored) << 16); }
WW_FUNCTION float16 ww_simd_widen_float16(ushort16 stored) { return vload_half16(0, (const half *)&stored); }

WW_FUNCTION float16 ww_simd_narrow_float32(float16 values) { return values; }
WW_FUNCTION ushort16 ww_simd_narrow_bfloat16(float16 values) {
  const uint16 bits = as_uint16(values);
  return convert_ushort16(values != values ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}
WW_FUNCTION ushort16 ww_simd_narrow_float16(float16 values) {
  ushort16 stored;
  vstore_half16_rte(values, 0, (half *)&stored);
  return stored;
}
#endif
