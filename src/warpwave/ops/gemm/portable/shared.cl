// The third and fourth rungs: a block of 16 x 16 threads brings tiles of both operands into shared
// memory, so that each element comes from global memory once for 16 results.
//
// With ROWS above 1 a thread is coarsened: it computes that many rows of its column, and reads each
// weight from shared memory once for all of them.
#include "shared_tile.h"

#define TILE_M (ROWS * SIDE)

WW_KERNEL(THREADS) void product_shared(PRODUCT_PARAMETERS) {
  SHARED_TILE(xs, TILE_M);
  SHARED_TILE(weights, SIDE);
  const Tile tile = tile_of_block(shape, TILE_M, SIDE);
  const int across = ww_thread() % SIDE, down = ww_thread() / SIDE;
  OPEN_PRODUCT(p, tile.job);

  sum_t sums[ROWS];
  WW_UNROLLED(i, ROWS) sums[i] = zero();
  for (int first_k = 0; first_k < p.K; first_k += SIDE) {
    LOAD_TILE(xs, x, TILE_M, tile.m, p.M, first_k);
    LOAD_TILE(weights, weight, SIDE, tile.n, p.N, first_k);
    ww_barrier();
    for (int k = 0; k < SIDE; ++k) {
      const sum_t factor = weights[k][across];
      WW_UNROLLED(i, ROWS) sums[i] = add_product(sums[i], xs[k][down + i * SIDE], factor);
    }
    ww_barrier();
  }
  WW_UNROLLED(i, ROWS) store(p, tile.m + down + i * SIDE, tile.n + across, sums[i]);
}
