// The processor's vector registers in OpenCL C. Reads the macro LANES: 4, 8 or 16 floats.
#pragma once
#include "epilogue.h"

#define LINE 32  // input elements in a cache line

typedef WW_PASTE(float, LANES) floats;

// These need no more alignment than one element has.
WW_FUNCTION floats load_bfloat16(__global const input_t *address) {
  const WW_PASTE(ushort, LANES) stored = WW_PASTE(vload, LANES)(0, address);
  return WW_PASTE(as_float, LANES)(WW_PASTE(convert_uint, LANES)(stored) << 16);
}
WW_FUNCTION floats load_float16(__global const input_t *address) {
  return WW_PASTE(vload_half, LANES)(0, (__global const half *)address);
}
#define load_widened WW_PASTE(load_, INPUT)

// Into the second-level cache. It loads no value and cannot fault, so any address will do.
WW_FUNCTION void fetch_early(__global const input_t *address) {
#ifdef __clang__  // runtimes for processors ignore OpenCL's own prefetch()
  __builtin_prefetch((const void *)(size_t)address, 0, 2);
#endif
}

// Of LANES vectors. Each round rotates the bits of an element's index by one.
WW_FUNCTION void transpose(floats *square) {
#pragma unroll
  for (int round = 1; round < LANES; round *= 2) {
    floats before[LANES];
#pragma unroll
    for (int i = 0; i < LANES; ++i) before[i] = square[i];
#pragma unroll
    for (int i = 0; i < LANES / 2; ++i) {
      square[i] = (floats)(before[2 * i].even, before[2 * i + 1].even);
      square[i + LANES / 2] = (floats)(before[2 * i].odd, before[2 * i + 1].odd);
    }
  }
}
