// A block computes TILE_M x TILE_N results from tiles in shared memory. Its threads form a
// 16 x 16 square, and each keeps every 16th row and column of the block's results in registers.
#include "epilogue.h"

#define SIDE 16
#define THREADS (SIDE * SIDE)
#define TILE_K 16
#define ROWS (TILE_M / SIDE)
#define COLUMNS (TILE_N / SIDE)

WW_KERNEL(THREADS) void linear_tiled(STRIDED_PARAMETERS) {
  WW_OPEN(x);
  WW_OPEN(weight);
  WW_OPEN(bias);
  WW_OPEN(out);
  // The extra column spreads a tile's transposing writes over the banks.
  WW_SHARED float x_tile[TILE_K][TILE_M + 1];
  WW_SHARED float weight_tile[TILE_K][TILE_N + 1];

  const int across = ww_thread() % SIDE, down = ww_thread() / SIDE;
  const int blocks_across = WW_CEIL_DIV(N, TILE_N);
  const int first_row = ww_block() / blocks_across * TILE_M;
  const int first_column = ww_block() % blocks_across * TILE_N;

  float sums[ROWS][COLUMNS] = {{0.0f}};
  for (int first_k = 0; first_k < K; first_k += TILE_K) {
    const int k = first_k + across;
    for (int i = down; i < TILE_M; i += SIDE) {
      const int row = first_row + i;
      x_tile[across][i] = row < M && k < K ? WW_WIDEN(INPUT, x[row * x_pitch + k * x_step]) : 0.0f;
    }
    for (int j = down; j < TILE_N; j += SIDE) {
      const int row = first_column + j;
      weight_tile[across][j] =
          row < N && k < K ? WW_WIDEN(INPUT, weight[row * weight_pitch + k * weight_step]) : 0.0f;
    }
    ww_barrier();
    for (int step = 0; step < TILE_K; ++step) {
#pragma unroll
      for (int i = 0; i < ROWS; ++i)
#pragma unroll
        for (int j = 0; j < COLUMNS; ++j)
          sums[i][j] = ww_fma(x_tile[step][down + i * SIDE], weight_tile[step][across + j * SIDE],
                              sums[i][j]);
    }
    ww_barrier();
  }

#pragma unroll
  for (int i = 0; i < ROWS; ++i)
#pragma unroll
    for (int j = 0; j < COLUMNS; ++j) {
      const int row = first_row + down + i * SIDE, column = first_column + across + j * SIDE;
      if (row < M && column < N)
        out[row * out_pitch + column] =
            WW_NARROW(OUTPUT, finish(sums[i][j], bias_at(bias, bias_step, column)));
    }
}
