// Copies between two strided views of four axes. Columns from `valid` on are written as zeros.
//
// A thread gathers a vector of 16 bytes in each of ROWS rows. A block is 2^lane_bits vectors wide.
// To transpose, it is narrow, so that a warp still reads and writes whole sectors.
#include "portable/vector_access.h"

#define VEC_SIZE (16 / (int)sizeof(ELEMENT))

typedef struct { ww_i64 size, source, target; } Axis;
typedef struct {
  Axis outer, inner, rows, columns;
  ww_i64 source_start, target_start, valid;
  int row_tiles, column_tiles, lane_bits, stores_vectors;
} Repack;

typedef VECTOR_TYPE(ELEMENT) Vector;

WW_KERNEL(THREADS) void repack(WW_ARRAY(const ELEMENT, source), WW_ARRAY(ELEMENT, target), Repack r) {
  WW_OPEN(source);
  WW_OPEN(target);
  const ww_u32 block = ww_block(), strip = block / r.column_tiles, plane = strip / r.row_tiles;
  const ww_u32 outer = plane / (ww_u32)r.inner.size, inner = plane % (ww_u32)r.inner.size;
  const int height = THREADS >> r.lane_bits, lane = ww_thread() & ((1 << r.lane_bits) - 1);
  const ww_i64 row = (ww_i64)(strip % r.row_tiles) * height * ROWS + (ww_thread() >> r.lane_bits);
  const ww_i64 column = (((ww_i64)(block % r.column_tiles) << r.lane_bits) + lane) * VEC_SIZE;
  const int readable = (int)WW_MIN(r.valid - column, VEC_SIZE);
  const int writable = (int)WW_MIN(r.columns.size - column, VEC_SIZE);
#define OFFSET(side) (outer * r.outer.side + inner * r.inner.side + row * r.rows.side + column * r.columns.side)
  source += r.source_start + OFFSET(source), target += r.target_start + OFFSET(target);
  pdl_wait();
  pdl_launch_dependents();

  Vector vectors[ROWS];
  WW_UNROLLED(i, ROWS) {
    const int count = row + i * height < r.rows.size ? readable : 0;
    WW_GLOBAL const ELEMENT *from = source + i * height * r.rows.source;
    WW_UNROLLED(e, VEC_SIZE) vectors[i].at[e] = e < count ? from[e * r.columns.source] : 0;
  }
  WW_UNROLLED(i, ROWS) if (row + i * height < r.rows.size && writable > 0) {
    WW_GLOBAL ELEMENT *to = target + i * height * r.rows.target;
    if (r.stores_vectors) store_aligned((WW_GLOBAL Vector *)to, vectors[i]);
    else WW_UNROLLED(e, VEC_SIZE) if (e < writable) to[e * r.columns.target] = vectors[i].at[e];
  }
}
