// Maps a linear index to offsets in two strided arrays. Reads the macro RANK, which is at least 1.
#pragma once
#include "portable.h"

// The strides count elements. `Axis` in ops/common/axes.py packs this.
typedef struct { ww_i64 size, source, target; } Axis;
typedef struct { Axis at[RANK]; } Axes;
typedef struct { ww_i64 source, target; } Offsets;

// A divmod: returns `*index % base`, and leaves the quotient in `*index`.
WW_FUNCTION ww_i64 split_off(ww_i64 *index, ww_i64 base) {
  if (base == 1) return 0;  // spares the common case a division
  const ww_i64 rest = (ww_u64)*index / (ww_u64)base, digit = *index - rest * base;
  *index = rest;
  return digit;
}

// The last axis runs fastest.
WW_FUNCTION Offsets locate(Axes axes, ww_i64 index) {
  Offsets offsets = {0, 0};
  WW_UNROLLED(back, RANK) {
    const Axis axis = axes.at[RANK - 1 - back];
    const ww_i64 digit = back == RANK - 1 ? index : split_off(&index, axis.size);
    offsets.source += digit * axis.source, offsets.target += digit * axis.target;
  }
  return offsets;
}
