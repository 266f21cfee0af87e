// CUDA's maths and bit functions on AMD. Those of a float that clang lacks go through a double.
#pragma once
#include "../double_maths.h"

WW_MATHS double sin(double x) { return ww_sine(x, 0); }
WW_MATHS double cos(double x) { return ww_sine(x, 1); }
WW_MATHS double tan(double x) { return sin(x) / cos(x); }
WW_MATHS double rsqrt(double x) { return 1 / sqrt(x); }
WW_MATHS double log2(double x) { return log(x) / 0.6931471805599453; }
WW_MATHS double log10(double x) { return log(x) / 2.302585092994046; }
WW_MATHS double log1p(double x) { return 1 + x == 1 || x == WW_INFINITY ? x : log(1 + x) * (x / (1 + x - 1)); }
WW_MATHS double erf(double x) { return __builtin_fabs(x) < 1 ? ww_small_erf(x) : 1 - erfc(x); }
WW_MATHS double cosh(double x) { return (exp(x) + exp(-x)) / 2; }
WW_MATHS double sinh(double x) { return (expm1(x) - expm1(-x)) / 2; }

WW_MATHS double exp2(double x) {
  const double whole = __builtin_rint(__builtin_fmax(__builtin_fmin(x, 2000), -2000));
  return __builtin_ldexp(exp((x - whole) * 0.6931471805599453), (int)whole);
}

WW_MATHS double tanh(double x) {
  const double fall = expm1(-2 * __builtin_fabs(x));
  return __builtin_copysign(fall / (2 + fall), x);
}

WW_MATHS double atan(double x) {
  const bool is_steep = __builtin_fabs(x) > 1;
  double slope = is_steep ? 1 / x : x;
  WW_UNROLLED(halving, 2) slope /= 1 + sqrt(1 + slope * slope);
  const double angle = 4 * ww_odd_series(slope, -slope * slope);
  return is_steep ? __builtin_copysign(WW_PI / 2, x) - angle : angle;
}

WW_MATHS double atan2(double y, double x) {
  const double slope = y == 0 && x == 0 ? 0 : __builtin_fabs(y) == __builtin_fabs(x) ? 1 : __builtin_fabs(y / x);
  return __builtin_copysign(__builtin_signbit(x) ? WW_PI - atan(slope) : atan(slope), y);
}
WW_MATHS double asin(double x) { return atan2(x, sqrt((1 - x) * (1 + x))); }
WW_MATHS double acos(double x) { return atan2(sqrt((1 - x) * (1 + x)), x); }

// The whole part of the exponent goes by squaring, so that small powers are exact.
WW_MATHS double pow(double x, double y) {
  const double size = __builtin_fabs(x), whole = __builtin_fabs(y) < 64 ? __builtin_trunc(y) : 0;
  if (y == 0 || x == 1) return 1;
  if (x < 0 && size < WW_INFINITY && y != __builtin_trunc(y)) return WW_NAN;
  double result = y == whole || size == 1 ? 1 : exp((y - whole) * log(size)), product = 1, square = size;
  for (int bits = __builtin_fabs(whole); bits; bits >>= 1, square *= square) product *= bits & 1 ? square : 1;
  result = whole < 0 ? result / product : result * product;
  return __builtin_fabs(y - 2 * __builtin_trunc(y / 2)) == 1 ? __builtin_copysign(result, x) : result;
}

// Under its name in C and its overload in C++. An integer counts as a double.
#define WW_OF_FLOAT(name, value)                                  \
  WW_MATHS float name##f(float x) { return value; }               \
  WW_MATHS float name(float x) { return name##f(x); }             \
  template <class T> WW_MATHS double name(T x) { return name((double)x); }
#define WW_THROUGH_DOUBLE(name) WW_OF_FLOAT(name, name((double)x))
#define WW_OF_FLOATS(name, value)                                 \
  WW_MATHS float name##f(float x, float y) { return value; }      \
  WW_MATHS float name(float x, float y) { return name##f(x, y); } \
  template <class T, class U> WW_MATHS double name(T x, U y) { return name((double)x, (double)y); }
#define WW_BUILT_IN(name) \
  WW_MATHS double name(double x) { return __builtin_##name(x); } WW_OF_FLOAT(name, __builtin_##name##f(x))
#define WW_BUILT_IN_2(name) \
  WW_MATHS double name(double x, double y) { return __builtin_##name(x, y); } WW_OF_FLOATS(name, __builtin_##name##f(x, y))

WW_BUILT_IN(fabs) WW_BUILT_IN(floor) WW_BUILT_IN(ceil) WW_BUILT_IN(trunc) WW_BUILT_IN(rint) WW_BUILT_IN(round)
WW_BUILT_IN_2(fmin) WW_BUILT_IN_2(fmax) WW_BUILT_IN_2(fmod) WW_BUILT_IN_2(copysign)
WW_OF_FLOAT(sqrt, __builtin_sqrtf(x)) WW_OF_FLOAT(rsqrt, 1 / sqrtf(x))
WW_OF_FLOAT(exp, __builtin_expf(x)) WW_OF_FLOAT(exp2, __builtin_exp2f(x))
WW_OF_FLOAT(log, __builtin_logf(x)) WW_OF_FLOAT(log2, __builtin_log2f(x)) WW_OF_FLOAT(log10, __builtin_log10f(x))
WW_THROUGH_DOUBLE(expm1) WW_THROUGH_DOUBLE(log1p) WW_THROUGH_DOUBLE(erf) WW_THROUGH_DOUBLE(erfc)
WW_THROUGH_DOUBLE(sin) WW_THROUGH_DOUBLE(cos) WW_THROUGH_DOUBLE(tan)
WW_THROUGH_DOUBLE(asin) WW_THROUGH_DOUBLE(acos) WW_THROUGH_DOUBLE(atan)
WW_THROUGH_DOUBLE(sinh) WW_THROUGH_DOUBLE(cosh) WW_THROUGH_DOUBLE(tanh)
WW_OF_FLOATS(pow, pow((double)x, (double)y)) WW_OF_FLOATS(atan2, atan2((double)x, (double)y))

WW_DEVICE double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
WW_DEVICE float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
WW_DEVICE float fmaf(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
WW_DEVICE double ldexp(double x, int power) { return __builtin_ldexp(x, power); }
WW_DEVICE float ldexpf(float x, int power) { return __builtin_ldexpf(x, power); }
WW_DEVICE void sincosf(float x, float *sine, float *cosine) { *sine = sinf(x), *cosine = cosf(x); }
WW_DEVICE bool isnan(double x) { return x != x; }
WW_DEVICE bool isinf(double x) { return __builtin_isinf(x); }
WW_DEVICE bool isfinite(double x) { return __builtin_isfinite(x); }
WW_DEVICE bool signbit(double x) { return __builtin_signbit(x); }
template <class T> WW_DEVICE T abs(T x) { return x < 0 ? -x : x + 0; }
// A NaN loses.
template <class T, class U> WW_DEVICE auto min(T a, U b) -> decltype(a + b) { return a < b || b != b ? a : b; }
template <class T, class U> WW_DEVICE auto max(T a, U b) -> decltype(a + b) { return a > b || b != b ? a : b; }

WW_DEVICE float __expf(float x) { return __builtin_amdgcn_exp2f(1.44269504f * x); }
WW_DEVICE float __logf(float x) { return 0.693147181f * __builtin_amdgcn_logf(x); }
WW_DEVICE float __sinf(float x) { return __builtin_sinf(x); }
WW_DEVICE float __cosf(float x) { return __builtin_cosf(x); }
WW_DEVICE float __powf(float x, float y) { return __builtin_amdgcn_exp2f(y * __builtin_amdgcn_logf(x)); }
WW_DEVICE float __fdividef(float a, float b) { return a * __builtin_amdgcn_rcpf(b); }
WW_DEVICE float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
WW_DEVICE float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
WW_DEVICE int __float2int_rn(float x) { return rintf(x); }

#define WW_SAME_BITS(name, From, To) WW_DEVICE To name(From x) { return __builtin_bit_cast(To, x); }
WW_SAME_BITS(__float_as_int, float, int) WW_SAME_BITS(__int_as_float, int, float)
WW_SAME_BITS(__float_as_uint, float, unsigned) WW_SAME_BITS(__uint_as_float, unsigned, float)
WW_SAME_BITS(__double_as_longlong, double, long long) WW_SAME_BITS(__longlong_as_double, long long, double)

WW_DEVICE int __popc(unsigned x) { return __builtin_popcount(x); }
WW_DEVICE int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
WW_DEVICE int __clz(int x) { return x ? __builtin_clz(x) : 32; }
WW_DEVICE int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
WW_DEVICE int __ffs(int x) { return __builtin_ffs(x); }
WW_DEVICE int __ffsll(long long x) { return __builtin_ffsll(x); }
WW_DEVICE unsigned __brev(unsigned x) { return __builtin_bitreverse32(x); }
WW_DEVICE unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
WW_DEVICE int __mulhi(int a, int b) { return (long long)a * b >> 32; }
WW_DEVICE int __mul24(int a, int b) { return (a << 8 >> 8) * (b << 8 >> 8); }
