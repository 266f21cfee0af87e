// For lines that run across memory: a thread has one job, and walks down a packet of columns.
#include "scan.h"

// So many rows are summed from zero before they join the carry.
#define GROUP 64

WW_KERNEL(THREADS) void scan_columns(SCAN_PARAMETERS) {
  OPEN_SCAN;
  const ww_i64 step = STEP(X_ACCESS, pass.inner.source);
  const ww_i64 out_step = STEP(OUT_ACCESS, pass.inner.target);
  for (int round = 0; round < (int)pass.rounds; ++round) {
    const ww_i64 index = job_index(pass, round, 1);
    const Job job = job_of(pass, index);
    if (!job.exists) return;
    const ww_i64 column = job.strip * VEC_SIZE;
    const int width = RAGGED ? (int)WW_MIN(pass.inner.size - column, VEC_SIZE) : VEC_SIZE;
    WW_GLOBAL const input_t *source = x + job.line.source + job.first * pass.along.source + column * step;
    WW_GLOBAL output_t *target = out + job.line.target + job.first * pass.along.target + column * out_step;
    const ww_i64 first_carry = IS_SPLIT ? index / pass.strips * pass.inner.size + column : 0;
    value_t carry[VEC_SIZE], running[VEC_SIZE];
    EACH_COLUMN(e) carry[e] = IS_SPLIT ? carries[first_carry + e] : identity(), running[e] = identity();

    for (int top = 0; top < job.count; top += DEPTH) {
#if RAGGED
      OPEN_ROW(elements, source + top * pass.along.source);
      EACH_COLUMN(e) {
        const value_t next = combine(running[e], lift(ELEMENT(elements, e), 0));
        target[top * pass.along.target + e * out_step] = finish(combine(carry[e], EXCLUSIVE ? running[e] : next));
        running[e] = next;
      }
#else
      // A scan may be in place, so the compiler would not move a load above a store.
      Vector rows[DEPTH];
      WW_UNROLLED(d, DEPTH) if (top + d < job.count)
        LOAD_VECTOR(Vector, rows[d], X_ACCESS, source + (top + d) * pass.along.source, step);
      WW_UNROLLED(d, DEPTH) if (top + d < job.count) {
        Results results;
        EACH_COLUMN(e) {
          const value_t next = combine(running[e], lift(rows[d].at[e], 0));
          results.at[e] = finish(combine(carry[e], EXCLUSIVE ? running[e] : next));
          running[e] = next;
        }
        STORE_VECTOR(Results, results, OUT_ACCESS, target + (top + d) * pass.along.target, out_step);
      }
#endif
      if ((top + DEPTH) % GROUP == 0)
        EACH_COLUMN(e) carry[e] = combine(carry[e], running[e]), running[e] = identity();
    }
  }
}
