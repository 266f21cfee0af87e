// One step of Life, the top rung: a bit for each cell, counted by bit-sliced adders. A thread has
// ROWS rows of WORDS words, and marches along z with the sums of two planes in registers.
//
// Each row's sum serves three squares, and each square's sum three cubes. Halo words come through
// the cache, so no thread waits for another. Here the world's x counts words, and a row has a
// multiple of WORDS of them.
#include "bits.h"

#define EACH_WORD(r, n) WW_UNROLLED(r, ROWS) WW_UNROLLED(n, WORDS)
#define VEC_SIZE WORDS
#include "portable/vector_access.h"

typedef VECTOR_TYPE(ww_u32) Words;
typedef struct { ww_u32 west, east; Words own; } Line;
// Where a thread's words lie in any plane. 32-bit offsets take fewer registers than addresses.
typedef struct { ww_u32 rows[ROWS + 2], west, own, east; } SourceMap;

WW_FUNCTION void fetch(Line *lines, WW_GLOBAL const ww_u32 *plane, SourceMap from) {
  WW_UNROLLED(r, ROWS + 2) {
    lines[r].own = *(WW_GLOBAL const Words *)(plane + (from.rows[r] + from.own));
    lines[r].west = plane[from.rows[r] + from.west];
    lines[r].east = plane[from.rows[r] + from.east];
  }
}

WW_KERNEL(THREADS) void life_packed(LIFE_PARAMETERS(ww_u32), int padding_bits) {
  OPEN_WORLD;
  const Cell origin = tile_origin(w, (ww_u32)ww_block() * THREADS + ww_thread());
  if (origin.z >= w.size.z) return;
  const int end = (int)WW_MIN(origin.z + w.tile.z, w.size.z), height = (int)w.size.y;
  const int west_padding = HAS_PADDING && origin.x == 0 ? padding_bits : 0;
  const int padding = HAS_PADDING && origin.x + WORDS == w.size.x ? padding_bits : 0;
  SourceMap from;
  WW_UNROLLED(r, ROWS + 2) from.rows[r] = wrapped(origin.y + r - 1, height) * (ww_u32)w.size.x;
  from.west = wrapped(origin.x - 1, w.size.x), from.own = origin.x, from.east = wrapped(origin.x + WORDS, w.size.x);

  Line lines[ROWS + 2];
  Square squares[3][ROWS][WORDS];
  ww_u32 alive[ROWS][WORDS];
  // Pointers that move from plane to plane leave one instruction for each address.
  WW_GLOBAL const ww_u32 *source = before + origin.z * w.source.z;
  WW_GLOBAL ww_u32 *target = after + origin.z * w.target.z;
  fetch(lines, before + wrapped(origin.z - 1, w.size.z) * w.source.z, from);
#pragma unroll 1
  for (int first = origin.z - 1; first <= end; first += 3) WW_UNROLLED(phase, 3) {
    const int z = first + phase;
    Row rows[ROWS + 2][WORDS];
    ww_u32 arriving[ROWS][WORDS];
    WW_UNROLLED(r, ROWS + 2) WW_UNROLLED(n, WORDS) {
      const bool is_first = n == 0, is_last = n == WORDS - 1;
      rows[r][n] = add_row(is_first ? lines[r].west : lines[r].own.at[WW_MAX(n - 1, 0)], lines[r].own.at[n],
                           is_last ? lines[r].east : lines[r].own.at[(n + 1) % WORDS],
                           is_first * west_padding, is_last * padding);
    }
    EACH_WORD(r, n) arriving[r][n] = lines[r + 1].own.at[n];
    if (z < end) fetch(lines, source, from);
    source = z + 2 < w.size.z ? source + w.source.z : before;
    EACH_WORD(r, n) squares[phase][r][n] = add_rows(rows[r][n], rows[r + 1][n], rows[r + 2][n]);
    if (z > origin.z && z <= end) WW_UNROLLED(r, ROWS) {
      Words next;
      WW_UNROLLED(n, WORDS) next.at[n] = next_word(alive[r][n], squares[0][r][n], squares[1][r][n], squares[2][r][n]);
      next.at[WORDS - 1] &= ~0u >> padding;
      if (origin.y + r < height) store_aligned((WW_GLOBAL Words *)(target + (from.rows[r + 1] + from.own)), next);
    }
    if (z > origin.z) target += w.target.z;
    EACH_WORD(r, n) alive[r][n] = arriving[r][n];
  }
}
