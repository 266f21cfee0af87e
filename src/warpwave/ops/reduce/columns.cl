// Reduces along an axis that is not the contiguous one, such as the columns of a row-major matrix.
//
// A block has one tile, THREADS_X vectors wide. Each thread accumulates one vector of columns over
// every THREADS_Y-th row, so loads coalesce along the rows. A tree in shared memory then combines
// the threads of each column.
#include "column_tile.h"

#define THREADS_Y (THREADS / THREADS_X)
#define UNROLL 4

WW_KERNEL(THREADS) void reduce_columns(PASS_PARAMETERS) {
#if THREADS_Y > 1
  WW_SHARED value_t tree[VEC_SIZE][THREADS];
#endif
  OPEN_PASS;
  const ww_u32 thread = ww_thread(), thread_y = thread / THREADS_X;
  const ww_i64 step = STEP(X_ACCESS, pass.inner.source);
  for (int iteration = 0; iteration < (int)pass.tiles_per_group; ++iteration) {
    const Tile tile = tile_at(pass, tile_index(pass, iteration, THREADS));
    const ww_i64 column = (tile.column_tile * THREADS_X + thread % THREADS_X) * VEC_SIZE;
    const bool is_inside = tile.exists && column < pass.inner.size;
    const int width = IS_CPU ? (int)WW_MIN(pass.inner.size - column, VEC_SIZE) : VEC_SIZE;
    WW_GLOBAL const input_t *source = x + tile.line.source + column * step;
    value_t accum[VEC_SIZE];
    EACH_COLUMN(e) accum[e] = identity();

    int row = thread_y;
#if IS_CPU
    // A CPU's accumulators are in memory, so UNROLL rows are combined for each store.
    for (; row + UNROLL <= tile.count; row += UNROLL) EACH_COLUMN(e) {
      value_t partial = accum[e];
      WW_UNROLLED(r, UNROLL) {
        const ww_i64 index = tile.first + row + r;
        partial = combine(partial, to_value(source[index * pass.along.source + e * step], index));
      }
      accum[e] = partial;
    }
#endif
    UNROLL_ROWS
    for (; row < (is_inside ? tile.count : 0); row += THREADS_Y) {
      const ww_i64 index = tile.first + row;
      OPEN_ROW(elements, source + index * pass.along.source);
      EACH_COLUMN(e) accum[e] = combine(accum[e], to_value(ELEMENT(elements, e), index));
    }

#if THREADS_Y > 1
    for (int distance = THREADS_Y / 2; distance > 0; distance /= 2) {
      EACH_COLUMN(e) tree[e][thread] = accum[e];
      ww_barrier();
      if (thread_y < distance) EACH_COLUMN(e) accum[e] = combine(accum[e], tree[e][thread + distance * THREADS_X]);
      ww_barrier();
    }
#endif
    WW_GLOBAL output_t *target = out + tile.line.target + tile.split * pass.along.target;
    if (IS_CPU && is_inside && pass.inner.target == 1) EACH_COLUMN(e) target[column + e] = to_output(accum[e]);
    else if (thread_y == 0 && is_inside)
      EACH_COLUMN(e) target[(column + e) * pass.inner.target] = to_output(accum[e]);
  }
}
