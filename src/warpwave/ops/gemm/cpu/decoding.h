// Quantised rows as float32 in vector registers, a LINE at a time. Beside the macros of operands.h it
// reads A_BLOCK and B_BLOCK, the columns that share a scale, which are 0 for a whole row. GROUP is a
// multiple of LINE that divides both B_BLOCK and DEPTH, the columns of a k-tile.
#pragma once
#include "simd.h"
#include "../quantized/operands.h"

#define PARTS (LINE / LANES)
#define VECTOR(name) WW_PASTE(name, LANES)
#define BLOCK_OF(k, columns) (columns ? (ww_u32)(k) / WW_MAX(columns, 1) : 0)

typedef VECTOR(uint) words;

// Until it is scaled, a line of that format holds its values divided by this.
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

// From a table in one register, by the low bits of each index. Only Clang's form is one instruction.
#ifdef __clang__
#define looked_up __builtin_shufflevector
#else
#define looked_up shuffle
#endif

// One vector of a chunk, whose element 8j + h is nibble j of its 16-bit word h.
WW_FUNCTION reals decode_nibbles(int format, __global const ww_u8 *chunk, int part, float zero_point, float scale) {
  const ushort8 stored = as_ushort8(vload16(0, chunk));
  const int shift = part * LANES / 8 * 4;
  reals table;
  WW_UNROLLED(code, LANES) table[code] = decoded(format, code, 0);
#if LANES == 16
  const words codes = convert_uint16((ushort16)(stored, stored)) >> (words)((uint8)shift, (uint8)(shift + 4));
  return looked_up((table - zero_point) * scale, codes);
#else
#if LANES == 8
  const words codes = convert_uint8(stored);
#else
  const words codes = convert_uint4(part % 2 ? stored.hi : stored.lo);
#endif
  if (format == INT4) {
    // A factor stands in for the shift. A 16-bit scale's products are exact, so it can join that step.
    const reals shifted = VECTOR(convert_float)(VECTOR(as_int)(codes & 15u << shift));
    const float factor = 1.0f / (1 << shift);
    return sizeof(b_scale_t) == 2 ? fma(shifted, (reals)(factor * scale), (reals)(-zero_point * scale))
                                  : fma(shifted, (reals)factor, (reals)-zero_point) * scale;
  }
  reals sizes = looked_up(table * scale, codes >> shift);
#if LANES == 4  // the table holds only the smaller half
  sizes = (codes & 4u << shift) == 0 ? sizes : looked_up((reals)(2, 3, 4, 6) * scale, codes >> shift);
#endif
  return VECTOR(as_float)(VECTOR(as_uint)(sizes) ^ codes >> (shift + 3) << 31);
#endif
}

// `scale` includes the format's UNIT.
WW_FUNCTION void decode_line(reals *line, int format, __global const ww_u8 *bytes, float zero_point, float scale) {
  if (format == FP8) widen_fp8(line, bytes);
  WW_UNROLLED(part, PARTS)
    line[part] = format == FP8    ? line[part] * scale
                 : format == INT8 ? VECTOR(convert_float)(VECTOR(vload)(part, (__global const char *)bytes)) * scale
                                  : decode_nibbles(format, bytes, part, zero_point, scale);
}

// A row of A, with any stride.
typedef struct {
  __global const a_t *values;
  __global const a_scale_t *scales;
  ww_i64 step, scale_step;
} RowOfA;

WW_FUNCTION RowOfA row_of_a(__global const a_t *a, ww_i64 row_stride, ww_i64 step, Scales s, int m) {
  const RowOfA row = {a + m * row_stride, s.a + grid_row(s.a_layout, m), step, s.a_layout.col_stride};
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

#define B_BYTES(columns) ((ww_u32)(columns) / (8 / FORMAT_BITS(B_FORMAT)))

// What decodes DEPTH columns of a row of B, for each GROUP of them. They are widened beforehand, so
// that the mainloop only has to broadcast them.
typedef struct { float scale[DEPTH / GROUP], zero_point[DEPTH / GROUP]; } Groups;

#define load_uint8(address) VECTOR(convert_float)(load_stored(address))
#define load_e8m0(address) widen_e8m0(VECTOR(convert_uint)(load_stored(address)))

WW_FUNCTION reals widen_e8m0(words stored) {
  return VECTOR(as_float)(stored == 255 ? 0x7fc00000u : max(stored << 23, 0x00400000u));
}

WW_FUNCTION void widen_groups(Groups *groups, Scales s, int n, int first_k, int depth) {
  __global const b_scale_t *scales = s.b + grid_row(s.b_layout, n);
  __global const ww_u8 *zero_points = s.zero_points + grid_row(s.zero_points_layout, n);
  const ww_i64 step = s.b_layout.col_stride, zero_point_step = s.zero_points_layout.col_stride;
  const int count = WW_CEIL_DIV(depth, GROUP);
  int g = 0;
  if (B_BLOCK == GROUP && step == 1 && (zero_point_step == 1 || !B_ZERO_POINTS))
    for (; g + LANES <= count; g += LANES) {
      const int block = first_k / GROUP + g;
      VECTOR(vstore)(WW_PASTE(load_, B_SCALE)(scales + block) * UNIT(B_FORMAT), 0, groups->scale + g);
      if (B_ZERO_POINTS) VECTOR(vstore)(load_uint8(zero_points + block), 0, groups->zero_point + g);
    }
#pragma clang loop vectorize(disable) unroll(disable)
  for (; g < count; ++g) {
    const int block = BLOCK_OF(first_k + g * GROUP, B_BLOCK);
    groups->scale[g] = WW_WIDEN(B_SCALE, scales[block * step]) * UNIT(B_FORMAT);
    if (B_ZERO_POINTS) groups->zero_point[g] = zero_points[block * zero_point_step];
  }
}

WW_FUNCTION float zero_point_of(const Groups *groups, ww_u32 group) {
  return B_ZERO_POINTS ? groups->zero_point[group] : B_FORMAT == INT4 ? INT4_ZERO_POINT : 0;
}

// A line of B that may end after so many columns, and is then filled up with zeros.
WW_FUNCTION void decode_up_to(reals *line, __global const ww_u8 *bytes, int columns, float zero_point, float scale) {
  if (columns >= LINE) {
    decode_line(line, B_FORMAT, bytes, zero_point, scale);
    return;
  }
  WW_UNROLLED(part, PARTS) line[part] = 0.0f;
#pragma clang loop vectorize(disable) unroll(disable)
  for (int k = 0; k < columns; ++k)
    ((float *)line)[k] = decoded(B_FORMAT, code_at(B_FORMAT, bytes, 1, k), zero_point) / UNIT(B_FORMAT) * scale;
}
