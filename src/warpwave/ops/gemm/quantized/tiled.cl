// The portable GEMM for quantised operands, with any strides and any blocks of scales. A block has
// TILE by TILE results, and dequantises a k-tile of both operands into shared memory as floats.
#include "../gemm.h"
#include "operands.h"

#define SIDE 16
#define EACH (TILE / SIDE)

WW_KERNEL(SIDE * SIDE) void gemm_tiled(SCALE_PARAMETERS, QUANTIZED_GEMM_PARAMETERS) {
  WW_SHARED float left[SIDE][TILE + 1], right[SIDE][TILE + 1];
  WW_OPEN(a); WW_OPEN(b);
  OPEN_SCALES(scales);
  OPEN_EPILOGUE(epilogue, shape.M, shape.N);
  const Tile tile = tile_of_block(shape, TILE, TILE);
  const int tx = ww_thread() % SIDE, ty = ww_thread() / SIDE;

  float accum[EACH * EACH] = {0};
  for (int k = tx; k - tx < shape.K; k += SIDE) {
    for (int i = ty; i < TILE; i += SIDE) {
      const int m = tile.m + i, n = tile.n + i;
      float a_value = 0, b_value = 0;
      if (m < shape.M && k < shape.K) {
        const a_t stored = a[m * shape.a.row + k * shape.a.col];
        a_value = A_FORMAT ? decoded(A_FORMAT, stored, 0) * a_scale_at(scales, m, k) : WW_WIDEN(INPUT, stored);
      }
      if (n < shape.N && k < shape.K) {
        const ww_u32 code = code_at(B_FORMAT, b + n * shape.b.row, shape.b.col, k);
        b_value = decoded(B_FORMAT, code, zero_point_at(scales, n, k)) * b_scale_at(scales, n, k);
      }
      left[tx][i] = a_value, right[tx][i] = b_value;
    }
    ww_barrier();
    for (int step = 0; step < SIDE; ++step)
      WW_UNROLLED(e, EACH * EACH)
        accum[e] = ww_fma(left[step][ty + e / EACH * SIDE], right[step][tx + e % EACH * SIDE], accum[e]);
    ww_barrier();
  }
  WW_UNROLLED(e, EACH * EACH) {
    const int m = tile.m + ty + e / EACH * SIDE, n = tile.n + tx + e % EACH * SIDE;
    if (m < shape.M && n < shape.N)
      epilogue.out[m * epilogue.out_row_stride + n * epilogue.out_col_stride] = output_at(epilogue, m, n, accum[e], 0);
  }
}
