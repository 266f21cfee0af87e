// Quantised rows as float32 in vector registers, a LINE at a time. Beside the macros of operands.h it
// reads A_BLOCK and B_BLOCK, the columns that share a scale, which are 0 for a whole row.
#pragma once
#include "simd.h"
#include "../quantized/operands.h"

#define PARTS (LINE / LANES)
#define VECTOR(name) WW_PASTE(name, LANES)
#define BLOCK_OF(k, columns) (columns ? (ww_u32)(k) / WW_MAX(columns, 1) : 0)

typedef VECTOR(uint) words;

// Before scaling, a vector of that format holds its values divided by this.
#define UNIT(format) (format == FP8 ? 256.0f : 1.0f)

// With its exponent and mantissa at the low end of a float16's, an fp8 is 256 times too small, even
// if it is subnormal. Only NaN's seven ones carry into the exponent's top bit, and so stay NaN.
WW_FUNCTION void widen_fp8(reals *line, __global const ww_u8 *bytes) {
  WW_UNROLLED(i, LINE / 16) {
    const short16 moved = convert_short16(vload16(i, (__global const char *)bytes)) << 7;
    const short16 halves = moved ^ ((moved + (short)0x80) & (short)0x4000);
    WW_UNROLLED(j, 16 / LANES) line[i * 16 / LANES + j] = VECTOR(vload_half)(j, (const half *)&halves);
  }
}

// In the lowest four bits, under others. Element 8j + h of a chunk is nibble j of its 16-bit word h.
WW_FUNCTION words nibbles(__global const ww_u8 *chunk, int part) {
  const ushort8 stored = as_ushort8(vload16(0, chunk));
#if LANES == 16
  return convert_uint16((ushort16)(stored, stored)) >> (uint16)((uint8)(8 * part), (uint8)(8 * part + 4));
#elif LANES == 8
  return convert_uint8(stored) >> 4 * part;
#else
  return convert_uint4(part % 2 ? stored.hi : stored.lo) >> part / 2 * 4;
#endif
}

// From a table in one register, by the low bits of each index. Only Clang's form is one instruction.
#ifdef __clang__
#define looked_up __builtin_shufflevector
#else
#define looked_up shuffle
#endif

WW_FUNCTION reals decode_nibbles(int format, words codes, float zero_point, float scale) {
#if LANES >= 8
  reals table;
  WW_UNROLLED(code, LANES) table[code] = decoded(format, code, 0);
  if (LANES == 16) return looked_up((table - zero_point) * scale, codes);
  if (format == MXFP4) return VECTOR(as_float)(VECTOR(as_uint)(looked_up(table * scale, codes)) ^ codes >> 3 << 31);
#endif
  if (format == INT4) return (VECTOR(convert_float)(VECTOR(as_int)(codes & 15)) - zero_point) * scale;
  reals values;
  WW_UNROLLED(i, LANES) values[i] = ww_widen_e2m1(codes[i] & 15);
  return values * scale;
}

// `scale` includes the format's UNIT.
WW_FUNCTION void decode_line(reals *line, int format, __global const ww_u8 *bytes, float zero_point, float scale) {
  if (format == FP8) widen_fp8(line, bytes);
  WW_UNROLLED(part, PARTS)
    line[part] = format == FP8    ? line[part] * scale
                 : format == INT8 ? VECTOR(convert_float)(VECTOR(vload)(part, (__global const char *)bytes)) * scale
                                  : decode_nibbles(format, nibbles(bytes, part), zero_point, scale);
}

// A row of A, with any stride.
typedef struct {
  __global const a_t *values;
  __global const a_scale_t *scales;
  ww_i64 step, scale_step;
} RowOfA;

WW_FUNCTION RowOfA row_of_a(__global const a_t *a, Strides strides, Scales s, int m) {
  const RowOfA row = {a + m * strides.row, s.a + grid_row(s.a_layout, m), strides.col, s.a_layout.col_stride};
  return row;
}

WW_FUNCTION float a_scale(RowOfA row, int k) { return WW_WIDEN(A_SCALE, row.scales[BLOCK_OF(k, A_BLOCK) * row.scale_step]); }

// From column k on, which is a multiple of LINE. Past column K it writes zeros.
WW_FUNCTION void widen_a(reals *line, RowOfA row, int k, int K) {
  if (row.step == 1 && K - k >= LINE && A_BLOCK % LINE == 0) {
#if A_FORMAT
    decode_line(line, A_FORMAT, row.values + k, 0, a_scale(row, k) * UNIT(A_FORMAT));
#else
    WW_UNROLLED(part, PARTS) line[part] = load_widened(row.values + k + part * LANES);
#endif
    return;
  }
  WW_UNROLLED(part, PARTS) line[part] = 0.0f;
#pragma clang loop vectorize(disable) unroll(disable)
  for (int i = 0; i < min(LINE, K - k); ++i) {
    const a_t stored = row.values[(k + i) * row.step];
    ((float *)line)[i] = A_FORMAT ? decoded(A_FORMAT, stored, 0) * a_scale(row, k + i) : WW_WIDEN(INPUT, stored);
  }
}

// A row of B, which is contiguous.
typedef struct {
  __global const ww_u8 *values, *zero_points;
  __global const b_scale_t *scales;
} RowOfB;

#define B_BYTES(columns) ((ww_u32)(columns) / (8 / FORMAT_BITS(B_FORMAT)))

WW_FUNCTION RowOfB row_of_b(__global const ww_u8 *b, ww_i64 row_stride, Scales s, int n) {
  const RowOfB row = {b + n * row_stride, s.zero_points + grid_row(s.zero_points_layout, n), s.b + grid_row(s.b_layout, n)};
  return row;
}

WW_FUNCTION float b_scale(RowOfB row, Scales s, int k) {
  return WW_WIDEN(B_SCALE, row.scales[BLOCK_OF(k, B_BLOCK) * s.b_layout.col_stride]);
}

WW_FUNCTION int b_zero_point(RowOfB row, Scales s, int k) {
  if (!B_ZERO_POINTS) return B_FORMAT == INT4 ? INT4_ZERO_POINT : 0;
  return row.zero_points[BLOCK_OF(k, B_BLOCK) * s.zero_points_layout.col_stride];
}

// One element, before scaling.
WW_FUNCTION float b_value(RowOfB row, Scales s, int k) {
  return decoded(B_FORMAT, code_at(B_FORMAT, row.values, 1, k), b_zero_point(row, s, k));
}
