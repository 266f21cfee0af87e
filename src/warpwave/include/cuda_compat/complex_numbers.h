// CUDA's cuComplex.h. Its names stay out of sight until a file includes that.
#pragma once

namespace ww_complex_numbers {

#define WW_COMPLEX_FUNCTION static inline __host__ __device__
#define WW_COMPLEX(Complex, T, f)                                                                     \
  typedef T##2 Complex;                                                                               \
  WW_COMPLEX_FUNCTION Complex make_##Complex(T re, T im) { return {re, im}; }                         \
  WW_COMPLEX_FUNCTION T cuCreal##f(Complex a) { return a.x; }                                         \
  WW_COMPLEX_FUNCTION T cuCimag##f(Complex a) { return a.y; }                                         \
  WW_COMPLEX_FUNCTION T cuCabs##f(Complex a) { return hypot##f(a.x, a.y); }                           \
  WW_COMPLEX_FUNCTION Complex cuConj##f(Complex a) { return {a.x, -a.y}; }                            \
  WW_COMPLEX_FUNCTION Complex cuCadd##f(Complex a, Complex b) { return {a.x + b.x, a.y + b.y}; }      \
  WW_COMPLEX_FUNCTION Complex cuCsub##f(Complex a, Complex b) { return {a.x - b.x, a.y - b.y}; }      \
  WW_COMPLEX_FUNCTION Complex cuCmul##f(Complex a, Complex b) { return {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x}; } \
  WW_COMPLEX_FUNCTION Complex cuCfma##f(Complex a, Complex b, Complex c) { return cuCadd##f(cuCmul##f(a, b), c); } \
  WW_COMPLEX_FUNCTION Complex cuCdiv##f(Complex a, Complex b) {                                       \
    const T size = cuCabs##f(b);                                                                      \
    return cuCmul##f({a.x / size, a.y / size}, {b.x / size, -b.y / size});                            \
  }
WW_COMPLEX(cuFloatComplex, float, f)
WW_COMPLEX(cuDoubleComplex, double, )
typedef cuFloatComplex cuComplex;
WW_COMPLEX_FUNCTION cuComplex make_cuComplex(float re, float im) { return {re, im}; }

}  // namespace ww_complex_numbers
