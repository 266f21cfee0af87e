// The third and fourth rungs: a block of 16 x 16 threads brings tiles of both operands into shared
// memory, so that each element comes from global memory once for 16 results.
//
// With THREAD_M above 1 a thread is coarsened: it computes that many rows of its column, and reads
// each element of B from shared memory once for all of them.
#include "shared_tile.h"

#define BLOCK_M (THREAD_M * SIDE)

WW_KERNEL(THREADS) void gemm_shared(GEMM_PARAMETERS) {
  SHARED_TILE(a_tile, BLOCK_M);
  SHARED_TILE(b_tile, SIDE);
  const Tile tile = tile_of_block(shape, BLOCK_M, SIDE);
  const int tx = ww_thread() % SIDE, ty = ww_thread() / SIDE;
  OPEN_GEMM(p, tile.job);

  accum_t accum[THREAD_M];
  WW_UNROLLED(i, THREAD_M) accum[i] = zero();
  for (int first_k = 0; first_k < p.K; first_k += SIDE) {
    LOAD_TILE(a_tile, a, BLOCK_M, tile.m, p.M, first_k);
    LOAD_TILE(b_tile, b, SIDE, tile.n, p.N, first_k);
    ww_barrier();
    for (int k = 0; k < SIDE; ++k) {
      const accum_t factor = b_tile[k][tx];
      WW_UNROLLED(i, THREAD_M) accum[i] = multiply_add(accum[i], a_tile[k][ty + i * SIDE], factor);
    }
    ww_barrier();
  }
  WW_UNROLLED(i, THREAD_M) store(p, tile.m + ty + i * SIDE, tile.n + tx, accum[i]);
}
