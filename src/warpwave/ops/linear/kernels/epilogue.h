// What every kernel of linear does to a finished sum: bias and activation, both in float.
// Reads the macros INPUT, OUTPUT, HAS_BIAS and ACTIVATION (0 none, 1 relu, 2 gelu, 3 silu).
#pragma once
#include "numbers.h"

typedef WW_TYPE(INPUT) input_t;
typedef WW_TYPE(OUTPUT) output_t;

#define LOG2_E 1.44269504f

// The normal distribution's tail beyond |value|, fitted to a relative error of 7e-8. Unlike
// 1 + erf(x), it does not cancel for negative x, and it needs no vendor's maths library.
WW_FUNCTION float normal_tail(float value) {
  const float z = 0.707106781f * (value < 0.0f ? -value : value);
  const float t = 1.0f / ww_fma(0.5f, z, 1.0f);
  float exponent = 0.238776168f;
  exponent = ww_fma(exponent, t, -1.14182263f);
  exponent = ww_fma(exponent, t, 2.03879223f);
  exponent = ww_fma(exponent, t, -1.48834315f);
  exponent = ww_fma(exponent, t, 0.276212611f);
  exponent = ww_fma(exponent, t, -0.20144582f);
  exponent = ww_fma(exponent, t, 0.117097261f);
  exponent = ww_fma(exponent, t, 0.544217797f);
  exponent = ww_fma(exponent, t, 1.44224263f);
  exponent = ww_fma(exponent, t, -2.825727f);
  return t * ww_exp2(ww_fma(-LOG2_E * z, z, exponent));
}

WW_FUNCTION float activate(float value) {
#if ACTIVATION == 1
  return value < 0.0f ? 0.0f : value;  // unlike max, this keeps a NaN
#elif ACTIVATION == 2
  const float tail = normal_tail(value);
  return value * (value < 0.0f ? tail : 1.0f - tail);
#elif ACTIVATION == 3
  return value / (1.0f + ww_exp2(-LOG2_E * value));
#else
  return value;
#endif
}

WW_FUNCTION float bias_at(WW_GLOBAL const input_t *bias, ww_i64 bias_step, int column) {
  return HAS_BIAS ? WW_WIDEN(INPUT, bias[column * bias_step]) : 0.0f;
}

WW_FUNCTION float finish(float sum, float bias) { return activate(HAS_BIAS ? sum + bias : sum); }

// The last parameters of every kernel.
#define EPILOGUE_PARAMETERS \
  WW_ARRAY(const input_t, bias), ww_i64 bias_step, WW_ARRAY(output_t, out), ww_i64 out_pitch

// The parameters of the kernels that take any strides.
#define STRIDED_PARAMETERS                                                                   \
  WW_ARRAY(const input_t, x), ww_i64 x_pitch, ww_i64 x_step, WW_ARRAY(const input_t, weight), \
      ww_i64 weight_pitch, ww_i64 weight_step, int M, int N, int K, EPILOGUE_PARAMETERS
