// Splits an index into coordinates without a division, on every device.
#pragma once
#include "portable/portable.h"

// As `radix` in digits.py packs it: the reciprocal has 32 bits after the point, and is rounded down.
typedef struct { int value, reciprocal; } Radix;

// Returns `*index % by`, and leaves the quotient there.
WW_FUNCTION int take_digit(int *index, Radix by) {
  // This is the quotient, or one less.
  const int estimate = (ww_u64)(ww_u32)*index * (ww_u32)by.reciprocal >> 32;
  const int rest = *index - estimate * by.value;
  *index = estimate + (rest >= by.value);
  return rest >= by.value ? rest - by.value : rest;
}
