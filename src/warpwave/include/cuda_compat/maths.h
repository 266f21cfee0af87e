// CUDA's maths on AMD. The rarer functions of a float go through a double.
#pragma once
#include "../portable/double_maths.h"

#define WW_LN2 0.6931471805599453

WW_MATHS double sin(double x) { return ww_sine(x, 0); }
WW_MATHS double cos(double x) { return ww_sine(x, 1); }
WW_MATHS double tan(double x) { return sin(x) / cos(x); }
WW_MATHS double rsqrt(double x) { return 1 / sqrt(x); }
WW_MATHS double log2(double x) { return log(x) / WW_LN2; }
WW_MATHS double log10(double x) { return log(x) / 2.302585092994046; }
WW_MATHS double log1p(double x) { return 1 + x == 1 || x == WW_INFINITY ? x : log(1 + x) * (x / (1 + x - 1)); }
WW_MATHS double erf(double x) { return __builtin_fabs(x) < 1 ? ww_small_erf(x) : 1 - erfc(x); }
WW_MATHS double cosh(double x) { return (exp(x) + exp(-x)) / 2; }
WW_MATHS double sinh(double x) { return (expm1(x) - expm1(-x)) / 2; }

WW_MATHS double exp2(double x) {
  const double whole = __builtin_rint(__builtin_fmax(__builtin_fmin(x, 2000), -2000));
  return __builtin_ldexp(exp((x - whole) * WW_LN2), (int)whole);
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

WW_MATHS double exp10(double x) { return pow(10, x); }
WW_MATHS double sinpi(double x) { return ww_sine(WW_PI * (x - __builtin_rint(2 * x) / 2), __builtin_fmod(__builtin_rint(2 * x), 4)); }
WW_MATHS double cospi(double x) { return ww_sine(WW_PI * (x - __builtin_rint(2 * x) / 2), __builtin_fmod(__builtin_rint(2 * x), 4) + 1); }
WW_MATHS double fdim(double x, double y) { return x <= y ? 0 : x - y; }

WW_MATHS double cbrt(double x) {
  const double size = __builtin_fabs(x), rough = exp(log(size) / 3);
  return size > 0 && size < WW_INFINITY ? __builtin_copysign(rough - (rough - size / (rough * rough)) / 3, x) : x;
}
WW_MATHS double rcbrt(double x) { return 1 / cbrt(x); }

WW_MATHS double hypot(double x, double y) {
  const double large = __builtin_fmax(__builtin_fabs(x), __builtin_fabs(y));
  if (large == WW_INFINITY) return large;
  const int twos = __builtin_amdgcn_frexp_exp(large);  // scaled, so that no square overflows
  x = __builtin_ldexp(x, -twos), y = __builtin_ldexp(y, -twos);
  return __builtin_ldexp(sqrt(x * x + y * y), twos);
}
WW_MATHS double rhypot(double x, double y) { return 1 / hypot(x, y); }

WW_MATHS double remainder(double x, double y) {
  const double size = __builtin_fabs(y);
  double rest = __builtin_fmod(__builtin_fabs(x), 2 * size);  // which keeps the quotient's parity
  if (2 * rest > size) rest -= 2 * (rest - size) >= size ? 2 * size : size;
  return __builtin_signbit(x) ? -rest : rest;
}

WW_MATHS double asinh(double x) {
  const double size = __builtin_fabs(x);
  return __builtin_copysign(size > 1e9 ? log(size) + WW_LN2 : log1p(size + x * x / (1 + sqrt(1 + x * x))), x);
}
WW_MATHS double acosh(double x) { return x < 1 ? WW_NAN : x > 1e9 ? log(x) + WW_LN2 : log1p(x - 1 + sqrt((x - 1) * (x + 1))); }
WW_MATHS double atanh(double x) { return __builtin_copysign(log1p(2 * __builtin_fabs(x) / (1 - __builtin_fabs(x))) / 2, x); }

// Of x above 0: Stirling's series, once x has been raised to where its seven terms suffice.
WW_MATHS double ww_log_gamma(double x) {
  if (x == 1 || x == 2 || x == WW_INFINITY) return x > 2 ? x : 0;
  double product = 1, series = 0;
  for (; x < 10; ++x) product *= x;
  const double terms[] = {1.0 / 156, -691.0 / 360360, 1.0 / 1188, -1.0 / 1680, 1.0 / 1260, -1.0 / 360, 1.0 / 12};
  for (double term : terms) series = series / (x * x) + term;
  return (x - 0.5) * log(x) - x + log(2 * WW_PI) / 2 + series / x - log(product);
}
WW_MATHS double lgamma(double x) { return x > 0 ? ww_log_gamma(x) : log(WW_PI / __builtin_fabs(sinpi(x))) - ww_log_gamma(1 - x); }
WW_MATHS double tgamma(double x) {
  const bool is_whole = x == __builtin_floor(x);
  if (!(x > 0)) return x == 0 ? 1 / x : is_whole ? WW_NAN : WW_PI / sinpi(x) * exp(-ww_log_gamma(1 - x));
  if (!is_whole || x > 171) return exp(ww_log_gamma(x));
  double factorial = 1;
  while (--x > 1) factorial *= x;
  return factorial;
}

// Newton's method: on erf itself near 0, and on the logarithm of erfc in the tails.
WW_MATHS double ww_inverse_erf(double y, double tail) {
  if (!(tail > 0)) return tail == 0 ? y * WW_INFINITY : WW_NAN;
  double x = tail > 0.5 ? y : sqrt(-log(tail));
  for (int step = 0; step < 6; ++step) {
    const double rest = erfc(x), miss = tail > 0.5 ? y - erf(x) : log(rest / tail) * rest;
    x += miss * exp(x * x) * (sqrt(WW_PI) / 2);
  }
  return __builtin_copysign(x, y);
}
WW_MATHS double erfinv(double y) { return ww_inverse_erf(y, 1 - __builtin_fabs(y)); }
WW_MATHS double erfcinv(double y) { return ww_inverse_erf(1 - y, y > 1 ? 2 - y : y); }
WW_MATHS double normcdf(double x) { return erfc(-x * sqrt(0.5)) / 2; }
WW_MATHS double normcdfinv(double y) { return -sqrt(2.0) * erfcinv(2 * y); }
WW_MATHS double logb(double x) { return x == 0 ? -WW_INFINITY : __builtin_isfinite(x) ? __builtin_amdgcn_frexp_exp(x) - 1 : x * x; }

// The commonest functions of a float stay in floats, since doubles are slow on RDNA.
template <int TERMS> WW_DEVICE float ww_polynomial(float x, const float (&falling)[TERMS]) {
  float sum = falling[0];
  WW_UNROLLED(at, TERMS - 1) sum = __builtin_fmaf(sum, x, falling[at + 1]);
  return sum;
}

// The sine of x plus a multiple of pi / 2. Only the range reduction needs a double.
WW_MATHS float ww_float_sine(float x, int quarters) {
  const double turned = __builtin_rint(x * (2 / WW_PI));
  const float rest = __builtin_fma(turned, -6.123233995736766e-17, __builtin_fma(turned, -WW_PI / 2, x));
  quarters += (int)(turned - 4 * __builtin_floor(turned / 4));
  const float square = rest * rest;
  const float sine = rest + rest * square * ww_polynomial(square, {1.f / 362880, -1.f / 5040, 1.f / 120, -1.f / 6});
  const float cosine = ww_polynomial(square, {-1.f / 3628800, 1.f / 40320, -1.f / 720, 1.f / 24, -0.5f, 1.f});
  const float size = quarters & 1 ? cosine : sine;
  return quarters & 2 ? -size : size;
}

WW_MATHS float ww_float_tanh(float x) {
  const float size = __builtin_fabsf(x), square = x * x;
  if (!(size < 0.5f)) return __builtin_copysignf(1 - 2 / (__builtin_expf(2 * size) + 1), x);
  return x + x * square * ww_polynomial(square, {-929569.f / 638512875.f, 21844.f / 6081075, -1382.f / 155925, 62.f / 2835,
                                                 -17.f / 315, 2.f / 15, -1.f / 3});
}

// Below 1, the power series. From there to 4, a least-squares fit to the logarithm of erfc.
WW_MATHS float ww_float_erf(float x) {
  const float size = __builtin_fabsf(x);
  if (size >= 1) {
    const float logarithm = ww_polynomial(__builtin_fminf(size, 4) - 1, {0.000186555306f, -0.00182965072f, 0.00989527535f, -0.0415030681f,
        -0.843117774f, -2.6389668f, -1.84960556f});
    return __builtin_copysignf(1 - __builtin_expf(logarithm), x);
  }
  const float series = ww_polynomial(x * x, {1.f / 76204800, -1.f / 6894720, 1.f / 685440, -1.f / 75600, 1.f / 9360,
                                             -1.f / 1320, 1.f / 216, -1.f / 42, 1.f / 10, -1.f / 3});
  return x + x * __builtin_fmaf(1.12837917f * x * x, series, 0.128379167f);
}

// Exists only for numbers, so that these templates leave a program's own types alone.
template <bool> struct ww_only_if {};
template <> struct ww_only_if<true> { typedef int type; };
#define WW_IF_NUMBER(T) typename ww_only_if<__is_arithmetic(T) || __is_enum(T)>::type = 0

// Under its name in C and its overload in C++. An integer counts as a double.
#define WW_OF_FLOAT(name, value)                                  \
  WW_MATHS float name##f(float x) { return value; }               \
  WW_MATHS float name(float x) { return name##f(x); }             \
  template <class T, WW_IF_NUMBER(T)> WW_MATHS double name(T x) { return name((double)x); }
#define WW_THROUGH_DOUBLE(name) WW_OF_FLOAT(name, name((double)x))
#define WW_OF_FLOATS(name, value)                                 \
  WW_MATHS float name##f(float x, float y) { return value; }      \
  WW_MATHS float name(float x, float y) { return name##f(x, y); } \
  template <class T, class U, WW_IF_NUMBER(T), WW_IF_NUMBER(U)>   \
  WW_MATHS double name(T x, U y) { return name((double)x, (double)y); }
#define WW_BUILT_IN(name) \
  WW_MATHS double name(double x) { return __builtin_##name(x); } WW_OF_FLOAT(name, __builtin_##name##f(x))
#define WW_BUILT_IN_2(name) \
  WW_MATHS double name(double x, double y) { return __builtin_##name(x, y); } WW_OF_FLOATS(name, __builtin_##name##f(x, y))

WW_BUILT_IN(fabs) WW_BUILT_IN(floor) WW_BUILT_IN(ceil) WW_BUILT_IN(trunc) WW_BUILT_IN(rint) WW_BUILT_IN(round)
WW_BUILT_IN_2(fmin) WW_BUILT_IN_2(fmax) WW_BUILT_IN_2(fmod) WW_BUILT_IN_2(copysign)
WW_OF_FLOAT(sqrt, __builtin_sqrtf(x)) WW_OF_FLOAT(rsqrt, 1 / sqrtf(x))
WW_OF_FLOAT(exp, __builtin_expf(x)) WW_OF_FLOAT(exp2, __builtin_exp2f(x))
WW_OF_FLOAT(log, __builtin_logf(x)) WW_OF_FLOAT(log2, __builtin_log2f(x)) WW_OF_FLOAT(log10, __builtin_log10f(x))
WW_OF_FLOAT(sin, ww_float_sine(x, 0)) WW_OF_FLOAT(cos, ww_float_sine(x, 1))
WW_OF_FLOAT(tanh, ww_float_tanh(x)) WW_OF_FLOAT(erf, ww_float_erf(x))
WW_THROUGH_DOUBLE(expm1) WW_THROUGH_DOUBLE(log1p) WW_THROUGH_DOUBLE(erfc)
WW_THROUGH_DOUBLE(asin) WW_THROUGH_DOUBLE(acos) WW_THROUGH_DOUBLE(atan)
WW_THROUGH_DOUBLE(sinh) WW_THROUGH_DOUBLE(cosh) WW_THROUGH_DOUBLE(tan)
WW_THROUGH_DOUBLE(asinh) WW_THROUGH_DOUBLE(acosh) WW_THROUGH_DOUBLE(atanh)
WW_THROUGH_DOUBLE(sinpi) WW_THROUGH_DOUBLE(cospi) WW_THROUGH_DOUBLE(cbrt) WW_THROUGH_DOUBLE(rcbrt)
WW_THROUGH_DOUBLE(lgamma) WW_THROUGH_DOUBLE(tgamma) WW_THROUGH_DOUBLE(logb)
WW_THROUGH_DOUBLE(erfinv) WW_THROUGH_DOUBLE(erfcinv) WW_THROUGH_DOUBLE(normcdf) WW_THROUGH_DOUBLE(normcdfinv)
WW_OF_FLOAT(exp10, __builtin_exp10f(x)) WW_BUILT_IN(nearbyint) WW_OF_FLOATS(fdim, x <= y ? 0 : x - y)
#define WW_THROUGH_DOUBLES(name) WW_OF_FLOATS(name, name((double)x, (double)y))
WW_THROUGH_DOUBLES(atan2) WW_THROUGH_DOUBLES(hypot) WW_THROUGH_DOUBLES(rhypot)
WW_THROUGH_DOUBLES(remainder)
WW_OF_FLOATS(pow, __builtin_constant_p(y) && y == 2 ? x * x : pow((double)x, (double)y))

// The functions of other shapes, for a type whose names in C end in `f`.
#define WW_OTHER_SHAPES(T, f, Bits)                                                                    \
  WW_DEVICE T fma##f(T a, T b, T c) { return __builtin_elementwise_fma(a, b, c); }                     \
  WW_DEVICE T ldexp##f(T x, int twos) { return __builtin_elementwise_ldexp(x, twos); }                 \
  WW_DEVICE T scalbn##f(T x, int twos) { return ldexp##f(x, twos); }                                   \
  WW_DEVICE T frexp##f(T x, int *twos) { return *twos = __builtin_amdgcn_frexp_exp(x), ldexp##f(x, -*twos); } \
  WW_DEVICE T modf##f(T x, T *whole) { return *whole = trunc(x), copysign(x == *whole ? (T)0 : x - *whole, x); } \
  WW_DEVICE int ilogb##f(T x) { return x == 0 || x != x ? -__INT_MAX__ - 1 : fmin(logb((double)x), __INT_MAX__); } \
  WW_DEVICE long lrint##f(T x) { return rint(x); }                                                     \
  WW_DEVICE long lround##f(T x) { return round(x); }                                                   \
  WW_DEVICE long long llrint##f(T x) { return rint(x); }                                               \
  WW_DEVICE long long llround##f(T x) { return round(x); }                                             \
  WW_DEVICE void sincos##f(T x, T *sine, T *cosine) { *sine = sin(x), *cosine = cos(x); }              \
  WW_DEVICE void sincospi##f(T x, T *sine, T *cosine) { *sine = sinpi(x), *cosine = cospi(x); }        \
  WW_DEVICE T norm3d##f(T x, T y, T z) { return hypot(hypot(x, y), z); }                               \
  WW_DEVICE T rnorm3d##f(T x, T y, T z) { return 1 / norm3d##f(x, y, z); }                             \
  WW_DEVICE T nextafter##f(T x, T y) {                                                                 \
    if (x == y || x != x || y != y) return x == y ? y : x + y;                                         \
    if (x == 0) return copysign(__builtin_bit_cast(T, (Bits)1), y);                                    \
    return __builtin_bit_cast(T, __builtin_bit_cast(Bits, x) + ((x < y) == (x > 0) ? 1 : -1));         \
  }
WW_OTHER_SHAPES(double, , long long)
WW_OTHER_SHAPES(float, f, int)
WW_OTHER_SHAPES(float, , int)
template <class T, class U, class V> WW_DEVICE double fma(T a, U b, V c) { return __builtin_fma(a, b, c); }
WW_DEVICE double nan(const char *) { return WW_NAN; }
WW_DEVICE float nanf(const char *) { return WW_NAN; }

// As templates, these yield to the C++ library's where a program includes it.
template <class T, WW_IF_NUMBER(T)> WW_DEVICE bool isnan(T x) { return x != x; }
template <class T, WW_IF_NUMBER(T)> WW_DEVICE bool isinf(T x) { return __builtin_isinf(x * 1.0f); }
template <class T, WW_IF_NUMBER(T)> WW_DEVICE bool isfinite(T x) { return __builtin_isfinite(x * 1.0f); }
template <class T, WW_IF_NUMBER(T)> WW_DEVICE bool signbit(T x) { return __builtin_signbit(x * 1.0f); }
template <class T, WW_IF_NUMBER(T)> WW_DEVICE auto abs(T x) -> decltype(+x) { return x < 0 ? -x : x + 0; }
WW_DEVICE long labs(long x) { return abs(x); }
WW_DEVICE long long llabs(long long x) { return abs(x); }

// A NaN loses. The host has these too. As plain functions, they win over those of `namespace std`.
#define WW_EXTREME(name, sign)                                                                         \
  template <class T, class U, WW_IF_NUMBER(T), WW_IF_NUMBER(U)>                                        \
  WW_ANYWHERE auto name(T a, U b) -> decltype(a + b) { return a sign b || b != b ? a : b; }            \
  WW_ANYWHERE float name(float a, float b) { return __builtin_f##name##f(a, b); }                      \
  WW_ANYWHERE double name(double a, double b) { return __builtin_f##name(a, b); }                      \
  WW_ANYWHERE int name(int a, int b) { return a sign b ? a : b; }                                      \
  WW_ANYWHERE unsigned u##name(unsigned a, unsigned b) { return name(a, b); }                          \
  WW_ANYWHERE long long ll##name(long long a, long long b) { return name(a, b); }                      \
  WW_ANYWHERE unsigned long long ull##name(unsigned long long a, unsigned long long b) { return name(a, b); }
WW_EXTREME(min, <)
WW_EXTREME(max, >)
