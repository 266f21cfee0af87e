// What the kernels for 16-bit operands do to a finished sum: a bias, if the macro HAS_ADDEND is
// set, and the activation, both in float.
#pragma once
#include "elements.h"

WW_FUNCTION float bias_at(WW_GLOBAL const input_t *bias, ww_i64 bias_stride, int column) {
  return HAS_ADDEND ? WW_WIDEN(INPUT, bias[column * bias_stride]) : 0.0f;
}

WW_FUNCTION float finish(float accum, float bias) { return activate(HAS_ADDEND ? accum + bias : accum); }

// Among the last parameters of each such kernel.
#define EPILOGUE_PARAMETERS \
  WW_ARRAY(const input_t, bias), ww_i64 bias_stride, WW_ARRAY(output_t, out), ww_i64 out_row_stride
