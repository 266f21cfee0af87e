// The types of a GEMM's elements and accumulators, and their arithmetic. Reads the macros INPUT,
// OUTPUT, REAL (the type of an accumulator, or of its parts) and COMPLEX.
#pragma once
#include "portable/numbers.h"

typedef WW_TYPE(INPUT) input_t;
typedef WW_TYPE(OUTPUT) output_t;
typedef WW_TYPE(REAL) real_t;

#define IS_DOUBLE_float32 0
#define IS_DOUBLE_float64 1
#define IS_DOUBLE WW_PASTE(IS_DOUBLE_, REAL)

#if COMPLEX
typedef input_t accum_t;
WW_FUNCTION accum_t zero() { const accum_t value = {0, 0}; return value; }
WW_FUNCTION accum_t add(accum_t x, accum_t y) { x.re += y.re, x.im += y.im; return x; }
WW_FUNCTION accum_t conjugate_if(bool wanted, accum_t x) { x.im = wanted ? -x.im : x.im; return x; }
WW_FUNCTION bool is_zero(accum_t x) { return x.re == 0 && x.im == 0; }
WW_FUNCTION accum_t multiply_add(accum_t accum, accum_t x, accum_t y) {
  accum.re = ww_fma(-x.im, y.im, ww_fma(x.re, y.re, accum.re));
  accum.im = ww_fma(x.im, y.re, ww_fma(x.re, y.im, accum.im));
  return accum;
}
#else
typedef real_t accum_t;
WW_FUNCTION accum_t zero() { return 0; }
WW_FUNCTION accum_t add(accum_t x, accum_t y) { return x + y; }
WW_FUNCTION accum_t conjugate_if(bool wanted, accum_t x) { return x; }
WW_FUNCTION bool is_zero(accum_t x) { return x == 0; }
WW_FUNCTION accum_t multiply_add(accum_t accum, accum_t x, accum_t y) { return ww_fma(x, y, accum); }
#endif

// In elements: to the next row, to the next column, and along each axis of the batch.
typedef struct { ww_i64 row, col, batch[3]; } Strides;
