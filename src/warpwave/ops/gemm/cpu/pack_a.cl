// Widens and transposes x for packed_a.cl. K is cut into slabs of DEPTH columns, and a slab into
// panels of TILE_M rows, each stored column by column. Zeros pad M to whole panels and K to whole
// lines. A work-item packs one panel.
#include "simd.h"

WW_KERNEL(1) void product_pack_a(WW_ARRAY(const input_t, x), ww_i64 x_pitch, ww_i64 x_step, int M,
                                  int K, WW_ARRAY(float, panels)) {
  WW_OPEN(x);
  WW_OPEN(panels);
  const int panels_down = WW_CEIL_DIV(M, TILE_M);
  const int first_row = ww_block() % panels_down * TILE_M, first_k = ww_block() / panels_down * DEPTH;
  const int rows = min(TILE_M, M - first_row), depth = min(DEPTH, K - first_k);
  const int padded_depth = WW_CEIL_DIV(depth, LINE) * LINE;
  x += first_row * x_pitch + first_k * x_step;
  panels += (ww_i64)first_k * panels_down * TILE_M + (ww_i64)first_row * padded_depth;

  for (int row = 0; row < TILE_M; row += LANES) {
    int k = 0;
    for (; x_step == 1 && k + LANES <= depth; k += LANES) {
      reals square[LANES];
#pragma unroll
      for (int i = 0; i < LANES; ++i)
        square[i] = row + i < rows ? load_widened(x + (row + i) * x_pitch + k) : (reals)0.0f;
      transpose(square);
#pragma unroll
      for (int i = 0; i < LANES; ++i) *(__global reals *)(panels + (k + i) * TILE_M + row) = square[i];
    }
    for (; k < padded_depth; ++k)
      for (int i = row; i < row + LANES; ++i)
        panels[k * TILE_M + i] =
            i < rows && k < depth ? WW_WIDEN(INPUT, x[i * x_pitch + k * x_step]) : 0.0f;
  }
}
