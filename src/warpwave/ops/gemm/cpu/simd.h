// The CPU's vector registers in OpenCL C. Reads the macro LANES, from 2 to 16.
#pragma once
#include "../elements.h"

#define LINE 32  // 16-bit elements in a cache line

typedef WW_PASTE(WW_C_TYPE(REAL), LANES) reals;

// These need no more alignment than one element has.
#define load_bfloat16(address) \
  WW_PASTE(as_float, LANES)(WW_PASTE(convert_uint, LANES)(load_stored(address)) << 16)
#define load_float16(address) WW_PASTE(vload_half, LANES)(0, (__global const half *)(address))
#define load_stored(address) WW_PASTE(vload, LANES)(0, address)
#define load_float32 load_stored
#define load_float64 load_stored
WW_FUNCTION reals load_widened(__global const input_t *address) {
  return WW_PASTE(load_, INPUT)(address);
}

// Into the L2 cache. It loads no value and cannot fault, so any address will do.
WW_FUNCTION void prefetch_to_l2(__global const void *address) {
#ifdef __clang__  // runtimes for CPUs ignore OpenCL's own prefetch()
  __builtin_prefetch((const void *)(size_t)address, 0, 2);
#endif
}

WW_FUNCTION real_t add_lanes(reals accum) {
#if LANES == 2
  return accum.x + accum.y;
#else
#if LANES == 16
  const float4 four = (accum.lo.lo + accum.lo.hi) + (accum.hi.lo + accum.hi.hi);
#elif LANES == 8
  const WW_PASTE(WW_C_TYPE(REAL), 4) four = accum.lo + accum.hi;
#else
  const reals four = accum;
#endif
  return (four.x + four.z) + (four.y + four.w);
#endif
}

// Of LANES vectors. Each round rotates the bits of an element's index by one.
WW_FUNCTION void transpose(reals *square) {
#pragma unroll
  for (int round = 1; round < LANES; round *= 2) {
    reals before[LANES];
#pragma unroll
    for (int i = 0; i < LANES; ++i) before[i] = square[i];
#pragma unroll
    for (int i = 0; i < LANES / 2; ++i) {
      square[i] = (reals)(before[2 * i].even, before[2 * i + 1].even);
      square[i + LANES / 2] = (reals)(before[2 * i].odd, before[2 * i + 1].odd);
    }
  }
}
