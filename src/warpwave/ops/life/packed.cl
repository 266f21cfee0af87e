// A bit for each cell. A thread has ROWS rows of WORDS words, and marches along z with the sums of
// two planes in registers. It shares each row's sum among three squares, and each square's among
// three cubes. Neighbours' words come through the cache, so no thread waits for another.
//
// The world's x counts words here, of which a row has a multiple of WORDS.
#include "bits.h"

#define EACH_WORD(r, n) WW_UNROLLED(r, ROWS) WW_UNROLLED(n, WORDS)
#define VEC_SIZE WORDS
#include "portable/vector_access.h"

typedef VECTOR_TYPE(ww_u32) Words;
typedef struct { ww_u32 west, east; Words own; } Line;
// Where a thread's words lie in any plane. 32 bits keep the addresses out of the registers.
typedef struct { ww_u32 rows[ROWS + 2], west, own, east; } Origin;

WW_FUNCTION void fetch(Line *lines, WW_GLOBAL const ww_u32 *plane, Origin from) {
  WW_UNROLLED(r, ROWS + 2) {
    lines[r].own = *(WW_GLOBAL const Words *)(plane + (from.rows[r] + from.own));
    lines[r].west = plane[from.rows[r] + from.west];
    lines[r].east = plane[from.rows[r] + from.east];
  }
}

WW_KERNEL(THREADS) void life_packed(LIFE_PARAMETERS(ww_u32), int spare_bits) {
  OPEN_WORLD;
  const Cell corner = corner_of(w, (ww_u32)ww_block() * THREADS + ww_thread());
  if (corner.z >= w.size.z) return;
  const int end = (int)WW_MIN(corner.z + w.span.z, w.size.z), height = (int)w.size.y;
  const int west_spare = IS_RAGGED && corner.x == 0 ? spare_bits : 0;
  const int spare = IS_RAGGED && corner.x + WORDS == w.size.x ? spare_bits : 0;
  Origin from;
  WW_UNROLLED(r, ROWS + 2) from.rows[r] = wrapped(corner.y + r - 1, height) * (ww_u32)w.size.x;
  from.west = wrapped(corner.x - 1, w.size.x), from.own = corner.x, from.east = wrapped(corner.x + WORDS, w.size.x);

  Line lines[ROWS + 2];
  Square squares[3][ROWS][WORDS];
  ww_u32 alive[ROWS][WORDS];
  // Pointers that move from plane to plane leave one instruction for each address.
  WW_GLOBAL const ww_u32 *source = before + corner.z * w.source.z;
  WW_GLOBAL ww_u32 *target = after + corner.z * w.target.z;
  fetch(lines, before + wrapped(corner.z - 1, w.size.z) * w.source.z, from);
#pragma unroll 1
  for (int first = corner.z - 1; first <= end; first += 3) WW_UNROLLED(turn, 3) {
    const int z = first + turn;
    Row rows[ROWS + 2][WORDS];
    ww_u32 arriving[ROWS][WORDS];
    WW_UNROLLED(r, ROWS + 2) WW_UNROLLED(n, WORDS) {
      const bool is_first = n == 0, is_last = n == WORDS - 1;
      rows[r][n] = add_row(is_first ? lines[r].west : lines[r].own.at[WW_MAX(n - 1, 0)], lines[r].own.at[n],
                           is_last ? lines[r].east : lines[r].own.at[(n + 1) % WORDS],
                           is_first * west_spare, is_last * spare);
    }
    EACH_WORD(r, n) arriving[r][n] = lines[r + 1].own.at[n];
    if (z < end) fetch(lines, source, from);
    source = z + 2 < w.size.z ? source + w.source.z : before;
    EACH_WORD(r, n) squares[turn][r][n] = add_rows(rows[r][n], rows[r + 1][n], rows[r + 2][n]);
    if (z > corner.z && z <= end) WW_UNROLLED(r, ROWS) {
      Words next;
      WW_UNROLLED(n, WORDS) next.at[n] = next_word(alive[r][n], squares[0][r][n], squares[1][r][n], squares[2][r][n]);
      next.at[WORDS - 1] &= ~0u >> spare;
      if (corner.y + r < height) store_aligned((WW_GLOBAL Words *)(target + (from.rows[r + 1] + from.own)), next);
    }
    if (z > corner.z) target += w.target.z;
    EACH_WORD(r, n) alive[r][n] = arriving[r][n];
  }
}
