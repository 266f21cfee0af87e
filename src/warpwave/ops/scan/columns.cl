// Scans along an axis that is not the contiguous one, such as the columns of a row-major matrix.
//
// Each thread has a tile of its own, one vector of columns wide, and scans it serially row by row.
// Neighbouring threads have neighbouring columns, so accesses coalesce and no thread needs another.
#include "scan.h"

// This many rows are summed from zero before they join the carry, which lowers the rounding error.
#define ROWS_PER_CARRY 64

WW_KERNEL(THREADS) void scan_columns(SCAN_PARAMETERS) {
  OPEN_SCAN;
  const ww_i64 step = STEP(X_ACCESS, pass.inner.source);
  const ww_i64 out_step = STEP(OUT_ACCESS, pass.inner.target);
  for (int iteration = 0; iteration < (int)pass.tiles_per_group; ++iteration) {
    const ww_i64 index = tile_index(pass, iteration, 1);
    const Tile tile = tile_at(pass, index);
    if (!tile.exists) return;
    const ww_i64 column = tile.column_tile * VEC_SIZE;
    const int width = IS_CPU ? (int)WW_MIN(pass.inner.size - column, VEC_SIZE) : VEC_SIZE;
    WW_GLOBAL const input_t *source = x + tile.line.source + tile.first * pass.along.source + column * step;
    WW_GLOBAL output_t *target = out + tile.line.target + tile.first * pass.along.target + column * out_step;
    const ww_i64 first_carry = IS_SPLIT ? index / pass.column_tiles * pass.inner.size + column : 0;
    value_t carry[VEC_SIZE], running[VEC_SIZE];
    EACH_COLUMN(e) carry[e] = IS_SPLIT ? carries[first_carry + e] : identity(), running[e] = identity();

    for (int top = 0; top < tile.count; top += UNROLL) {
#if IS_CPU
      OPEN_ROW(elements, source + top * pass.along.source);
      EACH_COLUMN(e) {
        const value_t next = combine(running[e], to_value(ELEMENT(elements, e), 0));
        target[top * pass.along.target + e * out_step] = to_output(combine(carry[e], EXCLUSIVE ? running[e] : next));
        running[e] = next;
      }
#else
      // A scan may be in place, so the compiler would not move a load above a store.
      Vector rows[UNROLL];
      WW_UNROLLED(d, UNROLL) if (top + d < tile.count)
        LOAD_VECTOR(Vector, rows[d], X_ACCESS, source + (top + d) * pass.along.source, step);
      WW_UNROLLED(d, UNROLL) if (top + d < tile.count) {
        Results results;
        EACH_COLUMN(e) {
          const value_t next = combine(running[e], to_value(rows[d].at[e], 0));
          results.at[e] = to_output(combine(carry[e], EXCLUSIVE ? running[e] : next));
          running[e] = next;
        }
        STORE_VECTOR(Results, results, OUT_ACCESS, target + (top + d) * pass.along.target, out_step);
      }
#endif
      if ((top + UNROLL) % ROWS_PER_CARRY == 0)
        EACH_COLUMN(e) carry[e] = combine(carry[e], running[e]), running[e] = identity();
    }
  }
}
