// The fifth rung: register tiles. Each thread of a 16 x 16 square keeps every 16th row and column
// of the block's BLOCK_M x BLOCK_N results, so THREAD_M + THREAD_N reads of shared memory feed
// THREAD_M * THREAD_N FMAs.
#include "shared_tile.h"

#define THREAD_M (BLOCK_M / SIDE)
#define THREAD_N (BLOCK_N / SIDE)

WW_KERNEL(THREADS) void gemm_tiled(GEMM_PARAMETERS) {
  SHARED_TILE(a_tile, BLOCK_M);
  SHARED_TILE(b_tile, BLOCK_N);
  const Tile tile = tile_of_block(shape, BLOCK_M, BLOCK_N);
  const int tx = ww_thread() % SIDE, ty = ww_thread() / SIDE;
  OPEN_GEMM(p, tile.job);

  accum_t accum[THREAD_M][THREAD_N];
  WW_UNROLLED(i, THREAD_M) WW_UNROLLED(j, THREAD_N) accum[i][j] = zero();
  for (int first_k = 0; first_k < p.K; first_k += SIDE) {
    LOAD_TILE(a_tile, a, BLOCK_M, tile.m, p.M, first_k);
    LOAD_TILE(b_tile, b, BLOCK_N, tile.n, p.N, first_k);
    ww_barrier();
    for (int k = 0; k < SIDE; ++k)
      WW_UNROLLED(i, THREAD_M) WW_UNROLLED(j, THREAD_N)
        accum[i][j] = multiply_add(accum[i][j], a_tile[k][ty + i * SIDE], b_tile[k][tx + j * SIDE]);
    ww_barrier();
  }
  WW_UNROLLED(i, THREAD_M) WW_UNROLLED(j, THREAD_N)
    store(p, tile.m + ty + i * SIDE, tile.n + tx + j * SIDE, accum[i][j]);
}
