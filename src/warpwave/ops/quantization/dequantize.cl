// Writes a quantised matrix out in the type ELEMENT. With VECTORS, a thread takes VEC_SIZE columns
// at a time, which share a scale. With REORDERS, `sources` says which stored column each one is.
#include "quantized.h"
#include "portable/vector_access.h"

#define VEC_SIZE 8
#define HAS_BYTES (FORMAT_BITS(FORMAT) == 8)
typedef WW_TYPE(ELEMENT) element_t;
typedef VECTOR_TYPE(element_t) Vector;
typedef struct WW_ALIGNED(HAS_BYTES ? 8 : 16) { ww_u32 at[HAS_BYTES ? 2 : 4]; } Words;

typedef struct {
  ww_i64 row_stride, col_stride, out_row_stride, out_col_stride;
  int rows, columns, lanes;  // so many threads share a row
} Dequantize;

#if WW_SIMD > 1
WW_FUNCTION ww_words codes_from(WW_GLOBAL const ww_u8 *row, ww_u32 k) {
  if (HAS_BYTES) return convert_uint16(vload16(0, row + k));
  return as_uint4(vload16(k / CHUNK, row)).s0011223300112233 >> (NIBBLE_SHIFTS + k % CHUNK / 2) & 15;
}
#endif

WW_KERNEL(THREADS) void dequantize(WW_ARRAY(const ww_u8, values), GRID_PARAMETERS(WW_TYPE(SCALE), scales),
                                   GRID_PARAMETERS(ww_u8, zero_points), WW_ARRAY(const ww_u32, sources),
                                   WW_ARRAY(element_t, out), Dequantize p) {
  WW_OPEN(values); WW_OPEN(scales); WW_OPEN(zero_points); WW_OPEN(sources); WW_OPEN(out);
  const ww_i64 row = (ww_i64)ww_block() * (THREADS / p.lanes) + ww_thread() / p.lanes;
  pdl_wait();
  pdl_launch_dependents();
  if (row >= p.rows) return;
  values += row * p.row_stride, out += row * p.out_row_stride;
  scales += grid_row(scales_layout, row), zero_points += grid_row(zero_points_layout, row);
#define SCALE_AT(k) WW_WIDEN(SCALE, scales[grid_column(scales_layout, k)])
#define ZERO_POINT_AT(k) (ZERO_POINTS ? zero_points[grid_column(zero_points_layout, k)] : INT4_ZERO_POINT)

#if WW_SIMD > 1
  for (ww_u32 k = 0, block = 0; k < p.columns; ++block) {
    const float scale = WW_WIDEN(SCALE, scales[block * scales_layout.col_stride]);
    const int zero_point = ZERO_POINTS ? zero_points[block * zero_points_layout.col_stride] : INT4_ZERO_POINT;
    for (const ww_u32 end = WW_MIN(k + scales_layout.block_columns, p.columns); k < end; k += WW_SIMD)
      vstore16(WW_SIMD_NARROW(ELEMENT, decoded(FORMAT, codes_from(values, k), zero_point) * scale), 0, out + k);
  }
#elif VECTORS
#pragma unroll 4
  for (ww_u32 k = ww_thread() % p.lanes * VEC_SIZE; k < p.columns; k += p.lanes * VEC_SIZE) {
    const Words words = *(WW_GLOBAL const Words *)(values + (HAS_BYTES ? k : k / CHUNK * 16));
    const float scale = SCALE_AT(k);
    const int zero_point = ZERO_POINT_AT(k);
    Vector results;
    WW_UNROLLED(e, VEC_SIZE) {
      const ww_u32 word = words.at[HAS_BYTES ? e / 4 : e / 2];
      const ww_u32 code = HAS_BYTES ? word >> e % 4 * 8 & 255 : word >> (k % CHUNK / 2 + e % 2 * 16) & 15;
      results.at[e] = WW_NARROW(ELEMENT, (WW_TYPE(REAL))decoded(FORMAT, code, zero_point) * scale);
    }
    store_aligned((WW_GLOBAL Vector *)(out + k), results);
  }
#else
  for (ww_u32 column = ww_thread() % p.lanes; column < p.columns; column += p.lanes) {
    const bool is_known = !REORDERS || sources[2 * column] == 1;
    const ww_u32 k = !REORDERS ? column : is_known ? sources[2 * column + 1] : 0;
    const WW_TYPE(REAL) value = decoded(FORMAT, code_at(FORMAT, values, p.col_stride, k), ZERO_POINT_AT(k));
    out[column * p.out_col_stride] = WW_NARROW(ELEMENT, is_known ? value * SCALE_AT(k) : ww_float(0x7fc00000u));
  }
#endif
}
