// A block multiplies one row of weights with TILE_M rows of x. Its threads split K, and add
// their sums up in a tree.
#include "epilogue.h"

WW_KERNEL(THREADS) void linear_dots(STRIDED_PARAMETERS) {
  WW_OPEN(x);
  WW_OPEN(weight);
  WW_OPEN(bias);
  WW_OPEN(out);
  WW_SHARED float partial[TILE_M][THREADS];

  const int thread = ww_thread();
  const int blocks_down = WW_CEIL_DIV(M, TILE_M);
  const int column = ww_block() / blocks_down, first_row = ww_block() % blocks_down * TILE_M;

  float sums[TILE_M] = {0.0f};
  for (int k = thread; k < K; k += THREADS) {
    const float factor = WW_WIDEN(INPUT, weight[column * weight_pitch + k * weight_step]);
#pragma unroll
    for (int i = 0; i < TILE_M; ++i)
      if (first_row + i < M)
        sums[i] = ww_fma(WW_WIDEN(INPUT, x[(first_row + i) * x_pitch + k * x_step]), factor, sums[i]);
  }

#pragma unroll
  for (int i = 0; i < TILE_M; ++i) partial[i][thread] = sums[i];
  ww_barrier();
  for (int active = THREADS / 2; active > 0; active /= 2) {
    if (thread < active)
      for (int i = 0; i < TILE_M; ++i) partial[i][thread] += partial[i][thread + active];
    ww_barrier();
  }
  if (thread < TILE_M && first_row + thread < M)
    out[(first_row + thread) * out_pitch + column] =
        WW_NARROW(OUTPUT, finish(partial[thread][0], bias_at(bias, bias_step, column)));
}
