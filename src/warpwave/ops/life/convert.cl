// Converts a world between a byte and a bit per cell. A thread has half a word, which is one
// 16-byte vector of cells. With PACKS, `w.source` describes the bytes, and otherwise `w.target`
// does.
#include "life.h"
#define VEC_SIZE 16
#include "portable/vector_access.h"

typedef VECTOR_TYPE(ww_u8) Cells;

WW_KERNEL(THREADS) void life_convert(LIFE_PARAMETERS(ww_u8)) {
  OPEN_WORLD;
  const ww_i64 halves = w.tiles.x * w.tiles.y * w.tiles.z, first = (ww_i64)ww_block() * THREADS * REPEATS;
  ww_i64 row = (first + ww_thread()) / w.tiles.x, z = row / w.size.y, y = row - z * w.size.y;
  ww_i64 x = (first + ww_thread() - row * w.tiles.x) * VEC_SIZE;
  for (ww_i64 at = first + ww_thread(); at < WW_MIN(first + THREADS * REPEATS, halves); at += THREADS) {
    const bool is_whole = x + VEC_SIZE <= w.size.x;
    Cells cells;
#if PACKS
    WW_GLOBAL const ww_u8 *source = before + OFFSET(w.source, z, y, x);
    if (is_whole) LOAD_VECTOR(Cells, cells, ACCESS, source, w.source.x);
    else WW_UNROLLED(e, VEC_SIZE) cells.at[e] = x + e < w.size.x ? source[e * w.source.x] : 0;
    ww_u32 bits = 0;
    WW_UNROLLED(e, VEC_SIZE) bits |= (cells.at[e] != 0) << e;
    ((WW_GLOBAL ww_u16 *)after)[at] = bits;
#else
    const ww_u32 bits = ((WW_GLOBAL const ww_u16 *)before)[at];
    WW_GLOBAL ww_u8 *target = after + OFFSET(w.target, z, y, x);
    WW_UNROLLED(e, VEC_SIZE) cells.at[e] = bits >> e & 1;
    if (is_whole) STORE_VECTOR(Cells, cells, ACCESS, target, w.target.x);
    else WW_UNROLLED(e, VEC_SIZE) if (x + e < w.size.x) target[e * w.target.x] = cells.at[e];
#endif
    // Only a CPU's single thread repeats, so its next half is the neighbouring one.
    x += VEC_SIZE;
    if (x == w.tiles.x * VEC_SIZE) x = 0, ++y;
    if (y == w.size.y) y = 0, ++z;
  }
}
