// For lines that run across memory. A block has one job, a strip ACROSS packets wide.
//
// Each thread adds up a packet of columns over every DOWN-th row, and a tree in shared memory adds
// up the threads of each column.
#include "strip.h"

#define DOWN (THREADS / ACROSS)
#define FOLD 4

WW_KERNEL(THREADS) void reduce_columns(PASS_PARAMETERS) {
#if DOWN > 1
  WW_SHARED value_t tree[VEC_SIZE][THREADS];
#endif
  OPEN_PASS;
  const ww_u32 thread = ww_thread(), down = thread / ACROSS;
  const ww_i64 step = STEP(X_ACCESS, pass.inner.source);
  for (int round = 0; round < (int)pass.rounds; ++round) {
    const Job job = job_of(pass, job_index(pass, round, THREADS));
    const ww_i64 column = (job.strip * ACROSS + thread % ACROSS) * VEC_SIZE;
    const bool is_inside = job.exists && column < pass.inner.size;
    const int width = RAGGED ? (int)WW_MIN(pass.inner.size - column, VEC_SIZE) : VEC_SIZE;
    WW_GLOBAL const input_t *source = x + job.line.source + column * step;
    value_t sums[VEC_SIZE];
    EACH_COLUMN(e) sums[e] = identity();

    int row = down;
#if RAGGED
    // These sums are in memory, so FOLD rows are combined for each store.
    for (; row + FOLD <= job.count; row += FOLD) EACH_COLUMN(e) {
      value_t sum = sums[e];
      WW_UNROLLED(r, FOLD) {
        const ww_i64 index = job.first + row + r;
        sum = combine(sum, lift(source[index * pass.along.source + e * step], index));
      }
      sums[e] = sum;
    }
#endif
    UNROLL_ROWS
    for (; row < (is_inside ? job.count : 0); row += DOWN) {
      const ww_i64 index = job.first + row;
      OPEN_ROW(elements, source + index * pass.along.source);
      EACH_COLUMN(e) sums[e] = combine(sums[e], lift(ELEMENT(elements, e), index));
    }

#if DOWN > 1
    for (int distance = DOWN / 2; distance > 0; distance /= 2) {
      EACH_COLUMN(e) tree[e][thread] = sums[e];
      ww_barrier();
      if (down < distance) EACH_COLUMN(e) sums[e] = combine(sums[e], tree[e][thread + distance * ACROSS]);
      ww_barrier();
    }
#endif
    WW_GLOBAL output_t *target = out + job.line.target + job.part * pass.along.target;
    if (RAGGED && is_inside && pass.inner.target == 1) EACH_COLUMN(e) target[column + e] = finish(sums[e]);
    else if (down == 0 && is_inside) EACH_COLUMN(e) target[(column + e) * pass.inner.target] = finish(sums[e]);
  }
}
