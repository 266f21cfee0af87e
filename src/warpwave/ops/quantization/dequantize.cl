// Writes a quantised matrix out in the type ELEMENT. A thread takes
// 8 columns at a time. With VECTORS, those are aligned on both sides and share a scale.
#include "quantized.h"
#include "portable/vector_access.h"

#define VEC_SIZE 8
typedef WW_TYPE(ELEMENT) element_t;
typedef VECTOR_TYPE(element_t) Vector;
typedef struct WW_ALIGNED(FORMAT_BITS(FORMAT) == 8 ? 8 : 16) { ww_u32 at[FORMAT_BITS(FORMAT) == 8 ? 2 : 4]; } Words;

typedef struct {
  ww_i64 row_stride, col_stride, out_row_stride, out_col_stride, order_stride;
  int rows, columns, lanes;  // so many threads share a row
} Dequantize;

WW_KERNEL(THREADS) void dequantize(WW_ARRAY(const ww_u8, values), GRID_PARAMETERS(WW_TYPE(SCALE), scales),
                                   GRID_PARAMETERS(ww_u8, zero_points), WW_ARRAY(const int, order),
                                   WW_ARRAY(element_t, out), Dequantize p) {
  WW_OPEN(values); WW_OPEN(scales); WW_OPEN(zero_points); WW_OPEN(order); WW_OPEN(out);
  const ww_i64 row = (ww_i64)ww_block() * (THREADS / p.lanes) + ww_thread() / p.lanes;
  pdl_wait();
  pdl_launch_dependents();
  if (row >= p.rows) return;
  values += row * p.row_stride, out += row * p.out_row_stride;
  scales += grid_row(scales_layout, row), zero_points += grid_row(zero_points_layout, row);
#define SCALE_AT(k) WW_WIDEN(SCALE, scales[grid_column(scales_layout, k)])
#define ZERO_POINT_AT(k) (ZERO_POINTS ? zero_points[grid_column(zero_points_layout, k)] : INT4_ZERO_POINT)

#if VECTORS
#pragma unroll 4
  for (ww_u32 k = ww_thread() % p.lanes * VEC_SIZE; k < p.columns; k += p.lanes * VEC_SIZE) {
    const bool has_bytes = FORMAT_BITS(FORMAT) == 8;
    const Words words = *(WW_GLOBAL const Words *)(values + (has_bytes ? k : k / CHUNK * 16));
    const float scale = SCALE_AT(k);
    const int zero_point = ZERO_POINT_AT(k);
    Vector results;
    WW_UNROLLED(e, VEC_SIZE) {
      const ww_u32 word = words.at[has_bytes ? e / 4 : e / 2];
      const ww_u32 code = has_bytes ? word >> e % 4 * 8 & 255 : word >> (k % CHUNK / 2 + e % 2 * 16) & 15;
      results.at[e] = WW_NARROW(ELEMENT, (WW_TYPE(REAL))decoded(FORMAT, code, zero_point) * scale);
    }
    store_aligned((WW_GLOBAL Vector *)(out + k), results);
  }
#else
  for (ww_u32 k = ww_thread() % p.lanes; k < p.columns; k += p.lanes) {
    const WW_TYPE(REAL) value = decoded(FORMAT, code_at(FORMAT, values, p.col_stride, k), ZERO_POINT_AT(k));
    const ww_u32 column = REORDERS ? order[k * p.order_stride] : k;
    if (column < p.columns) out[column * p.out_col_stride] = WW_NARROW(ELEMENT, value * SCALE_AT(k));
  }
#endif
}
