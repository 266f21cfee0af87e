// Fast integer division by a number that the host knows: a multiplication and a shift.
#pragma once
#include "portable.h"

// As `Divisor` in core/plan.py packs it. Exact for dividends below 2^31.
struct alignas(8) Divisor {
  ww_u32 value, magic;
};

WW_FUNCTION ww_u32 operator/(ww_u32 dividend, Divisor by) {
  return (__umulhi(dividend, by.magic) + dividend) >> (32 - __clz(by.value - 1));
}

WW_FUNCTION ww_u32 operator%(ww_u32 dividend, Divisor by) {
  return dividend - dividend / by * by.value;
}
