// The fifth rung: register tiles. Each thread of a 16 x 16 square keeps every 16th row and column
// of the block's TILE_M x TILE_N results, so ROWS + COLUMNS reads feed ROWS * COLUMNS products.
#include "shared_tile.h"

#define ROWS (TILE_M / SIDE)
#define COLUMNS (TILE_N / SIDE)

WW_KERNEL(THREADS) void product_tiled(PRODUCT_PARAMETERS) {
  SHARED_TILE(xs, TILE_M);
  SHARED_TILE(weights, TILE_N);
  const Tile tile = tile_of_block(shape, TILE_M, TILE_N);
  const int across = ww_thread() % SIDE, down = ww_thread() / SIDE;
  OPEN_PRODUCT(p, tile.job);

  sum_t sums[ROWS][COLUMNS];
  WW_UNROLLED(i, ROWS) WW_UNROLLED(j, COLUMNS) sums[i][j] = zero();
  for (int first_k = 0; first_k < p.K; first_k += SIDE) {
    LOAD_TILE(xs, x, TILE_M, tile.m, p.M, first_k);
    LOAD_TILE(weights, weight, TILE_N, tile.n, p.N, first_k);
    ww_barrier();
    for (int k = 0; k < SIDE; ++k)
      WW_UNROLLED(i, ROWS) WW_UNROLLED(j, COLUMNS)
        sums[i][j] = add_product(sums[i][j], xs[k][down + i * SIDE], weights[k][across + j * SIDE]);
    ww_barrier();
  }
  WW_UNROLLED(i, ROWS) WW_UNROLLED(j, COLUMNS)
    store(p, tile.m + down + i * SIDE, tile.n + across + j * SIDE, sums[i][j]);
}
