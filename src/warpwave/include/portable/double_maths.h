// Double-precision maths for AMD, where neither the hardware nor clang has these functions. They
// are accurate to a few ULP, except for `sin` and `cos` beyond 2^40 and `pow` with a large result.
#pragma once
#include "portable.h"

#if defined(__HIP__)
#define WW_MATHS static inline __attribute__((device))
#define WW_NAN __builtin_nan("")
#define WW_INFINITY __builtin_inf()
#define WW_PI 3.141592653589793

WW_MATHS double sqrt(double x) { return __builtin_sqrt(x); }

// 1 + x / first * (1 + x / (first + 1) * ...), for |x| up to 1/2.
WW_MATHS double ww_exponential_series(double x, int first) {
  double sum = 1;
  WW_UNROLLED(n, 15) sum = __builtin_fma(sum, x * (1.0 / (first + 14 - n)), 1);
  return sum;
}

WW_MATHS double exp(double x) {
  if (!(__builtin_fabs(x) < 750)) return x < 0 ? 0 : x * WW_INFINITY;
  const double twos = __builtin_rint(x * 1.4426950408889634);
  const double rest = __builtin_fma(twos, -2.3190468138462996e-17, __builtin_fma(twos, -0.6931471805599453, x));
  return __builtin_ldexp(ww_exponential_series(rest, 1), (int)twos);
}

WW_MATHS double expm1(double x) { return __builtin_fabs(x) < 0.5 ? x * ww_exponential_series(x, 2) : exp(x) - 1; }

// x + x^3 / 3 + x^5 / 5 + ... with `square` for x^2, which is below 1/25 in size.
WW_MATHS double ww_odd_series(double x, double square) {
  double sum = 0;
  WW_UNROLLED(n, 12) sum = (sum + 1.0 / (25 - 2 * n)) * square;
  return __builtin_fma(x, sum, x);
}

WW_MATHS double log(double x) {
  if (!(x > 0 && x < WW_INFINITY)) return x == 0 ? -WW_INFINITY : x < 0 ? WW_NAN : x;
  int twos = __builtin_amdgcn_frexp_exp(x);
  double near_one = __builtin_amdgcn_frexp_mant(x);
  if (near_one < 0.7071067811865476) near_one *= 2, --twos;
  const double ratio = (near_one - 1) / (near_one + 1);
  return __builtin_fma(twos, 0.6931471805599453, 2 * ww_odd_series(ratio, ratio * ratio));
}

// sin(x + quarters * pi / 2).
WW_MATHS double ww_sine(double x, int quarters) {
  const double turned = __builtin_rint(x * (2 / WW_PI));
  double rest = __builtin_fma(turned, -WW_PI / 2, x);
  rest = __builtin_fma(turned, 1.4973849048591698e-33, __builtin_fma(turned, -6.123233995736766e-17, rest));
  quarters += (int)(turned - 4 * __builtin_floor(turned / 4));
  double sine = 1, cosine = 1;
  WW_UNROLLED(n, 9) {
    const int k = 18 - 2 * n;
    sine = __builtin_fma(sine, rest * rest * (-1.0 / (k * (k + 1))), 1);
    cosine = __builtin_fma(cosine, rest * rest * (-1.0 / (k * (k - 1))), 1);
  }
  const double size = quarters & 1 ? cosine : sine * rest;
  return quarters & 2 ? -size : size;
}

// erf by its power series, whose terms are all positive.
WW_MATHS double ww_small_erf(double x) {
  double sum = 1;
  for (int n = 22; n > 0; --n) sum = __builtin_fma(sum, 2 * x * x / (2 * n + 1), 1);
  return 1.1283791670955126 * x * sum * exp(-x * x);
}

WW_MATHS double erfc(double x) {
  const double size = WW_MIN(__builtin_fabs(x), 28.0), square = size * size;
  if (!(__builtin_fabs(x) >= 1)) return 1 - ww_small_erf(x);
  double fraction = size;  // Laplace's continued fraction
  for (int n = 16 + (int)(200 / square); n > 0; --n) fraction = size + 0.5 * n / fraction;
  const double tail = 0.5641895835477563 * (1 - __builtin_fma(size, size, -square)) / fraction * exp(-square);
  return x < 0 ? 2 - tail : tail;
}
#endif
