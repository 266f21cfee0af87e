// The accumulator of a reduction or a scan, `value_t`, and the operator that combines two of them.
//
// Elements of type INPUT are converted to NUMBER for the arithmetic, and results are stored as
// OUTPUT. A pass that READS_PARTIALS or WRITES_PARTIALS has accumulators on that side instead.
#pragma once
#include "portable/numbers.h"

// The values of REDUCTION, in the order of REDUCTIONS in problem.py.
#define SUM 0
#define MINIMUM 1
#define MAXIMUM 2
#define ARGMIN 3
#define ARGMAX 4
#define FINDS_INDEX (REDUCTION >= ARGMIN)
#define FINDS_MIN (REDUCTION == MINIMUM || REDUCTION == ARGMIN)

typedef WW_TYPE(NUMBER) number_t;
#define IS_FLOAT ((number_t)0.5f != 0)

// Zero for a sum. For min and max, an infinity or the limit of an integer of RANGE_BITS bits.
WW_FUNCTION number_t identity_number() {
  if (REDUCTION == SUM) return 0;
  if (IS_FLOAT) return (number_t)ww_float(FINDS_MIN ? 0x7f800000u : 0xff800000u);  // +inf, -inf
  const ww_u64 highest = ~(ww_u64)0 >> (64 - RANGE_BITS + IS_SIGNED);
  return (number_t)(FINDS_MIN ? highest : IS_SIGNED ? ~highest : 0);
}

// As in NumPy, a NaN beats every number.
WW_FUNCTION bool beats(number_t a, number_t b) {
  return (FINDS_MIN ? a < b : a > b) | (a != a);
}

WW_FUNCTION number_t merge(number_t a, number_t b) {
  return REDUCTION == SUM ? a + b : beats(a, b) ? a : b;
}

WW_FUNCTION number_t number_of(WW_TYPE(INPUT) element) {
  if (COUNTS_NONZERO) return WW_WIDEN(INPUT, element) != 0;
  // Converting a negative float to unsigned is undefined, so it goes through a signed integer.
  if (!IS_FLOAT) return (number_t)(ww_i64)WW_WIDEN(INPUT, element);
  return (number_t)WW_WIDEN(INPUT, element);
}

#if FINDS_INDEX
typedef struct { number_t number; ww_i64 index; } value_t;

WW_FUNCTION value_t value_of(number_t number, ww_i64 index) {
  const value_t value = {number, index};
  return value;
}
WW_FUNCTION value_t identity() { return value_of(identity_number(), ~(ww_u64)0 >> 1); }
WW_FUNCTION value_t combine(value_t a, value_t b) {
  const bool a_wins = beats(a.number, b.number), b_wins = beats(b.number, a.number);
  const bool is_a = a_wins == b_wins ? a.index < b.index : a_wins;
  return value_of(is_a ? a.number : b.number, is_a ? a.index : b.index);
}
#define RESULT_OF(value) (value).index
#else
typedef number_t value_t;

WW_FUNCTION value_t value_of(number_t number, ww_i64 index) { return number; }
WW_FUNCTION value_t identity() { return identity_number(); }
WW_FUNCTION value_t combine(value_t a, value_t b) { return merge(a, b); }
#define RESULT_OF(value) (value)
#endif

#if READS_PARTIALS
typedef value_t input_t;
WW_FUNCTION value_t to_value(input_t element, ww_i64 index) { return element; }
#else
typedef WW_TYPE(INPUT) input_t;
WW_FUNCTION value_t to_value(input_t element, ww_i64 index) { return value_of(number_of(element), index); }
#endif

#if WRITES_PARTIALS
typedef value_t output_t;
WW_FUNCTION output_t to_output(value_t value) { return value; }
#else
typedef WW_TYPE(OUTPUT) output_t;
WW_FUNCTION output_t to_output(value_t value) { return WW_NARROW(OUTPUT, RESULT_OF(value)); }
#endif
