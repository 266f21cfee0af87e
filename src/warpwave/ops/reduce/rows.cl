// Reduces contiguous lines: the fifth rung, which adds vector loads and warp shuffles.
//
// A group of GROUP_SIZE threads has one tile. Each thread adds every GROUP_SIZE-th vector into
// ACCUMULATORS independent accumulators, and a block reduce combines the threads. The order of the
// additions depends only on the elements' indices, so the result's bits do not depend on alignment.
#include "pass.h"

WW_KERNEL(THREADS) void reduce_rows(PASS_PARAMETERS) {
  WW_SHARED value_t temp_storage[TEMP_STORAGE_SIZE];
  OPEN_PASS;
  const ww_i64 step = STEP(X_ACCESS, pass.along.source);
  for (int iteration = 0; iteration < (int)pass.tiles_per_group; ++iteration) {
    const Tile tile = tile_at(pass, tile_index(pass, iteration, GROUP_SIZE));
    const int rank = (ww_u32)ww_thread() % GROUP_SIZE;
    WW_GLOBAL const input_t *source = x + tile.line.source + tile.first * step;
    value_t accum[ACCUMULATORS];
    WW_UNROLLED(e, ACCUMULATORS) accum[e] = identity();

    int at = rank * VEC_SIZE;
#define ADD_VECTORS(loads)                                                                                      \
    _Pragma("unroll 1")                                                                                         \
    for (; at + ((loads - 1) * GROUP_SIZE + 1) * VEC_SIZE <= tile.count; at += loads * GROUP_SIZE * VEC_SIZE) { \
      Vector vectors[loads];                                                                                    \
      WW_UNROLLED(d, loads)                                                                                     \
        LOAD_VECTOR(Vector, vectors[d], X_ACCESS, source + (at + d * GROUP_SIZE * VEC_SIZE) * step, step);      \
      value_t batch[ACCUMULATORS];  /* summed first, which lowers the rounding error */                         \
      WW_UNROLLED(d, loads) WW_UNROLLED(e, VEC_SIZE) {                                                          \
        const value_t one = to_value(vectors[d].at[e], tile.first + (at + d * GROUP_SIZE * VEC_SIZE + e));      \
        batch[e % ACCUMULATORS] = d == 0 && e < ACCUMULATORS ? one : combine(batch[e % ACCUMULATORS], one);     \
      }                                                                                                         \
      WW_UNROLLED(e, ACCUMULATORS) accum[e] = combine(accum[e], batch[e]);                                      \
    }
    ADD_VECTORS(UNROLL)
    ADD_VECTORS(1)
    value_t rest = identity();
#pragma unroll 1
    for (; at < tile.count; ++at) rest = combine(rest, to_value(source[at * step], tile.first + at));

#pragma unroll
    for (int width = ACCUMULATORS / 2; width > 0; width /= 2)
      WW_UNROLLED(e, width) accum[e] = combine(accum[e], accum[e + width]);
    const value_t total = block_reduce(combine(accum[0], rest), GROUP_SIZE, temp_storage);
    if (rank == 0 && tile.exists) out[tile.line.target + tile.split * pass.along.target] = to_output(total);
  }
}
