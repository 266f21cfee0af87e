// A bit for each cell, for a processor. A block is one thread, and has ROWS rows of up to STRIP
// words. It marches along z with its sums in the first cache, in loops that the compiler vectorises.
#include "bits.h"

#define EACH_WORD(n) for (int n = 0; n < width; ++n)
#define ROW(r, n) ((Row){ones[r][n], twos[r][n]})
#define SQUARE(turn, r, n) \
  ((Square){squares[turn][r][0][n], squares[turn][r][1][n], squares[turn][r][2][n], squares[turn][r][3][n]})

WW_KERNEL(1) void life_core(LIFE_PARAMETERS(ww_u32), int spare_bits) {
  OPEN_WORLD;
  const Cell corner = corner_of(w, ww_block());
  const int end = (int)WW_MIN(corner.z + w.span.z, w.size.z), height = (int)WW_MIN(ROWS, w.size.y - corner.y);
  const int width = (int)WW_MIN(STRIP, w.size.x - corner.x);
  const int west_spare = corner.x == 0 ? spare_bits : 0, spare = corner.x + width == w.size.x ? spare_bits : 0;
  ww_u32 ones[ROWS + 2][STRIP], twos[ROWS + 2][STRIP], squares[3][ROWS][4][STRIP];
  for (int z = corner.z - 1, turn = 0; z <= end; ++z, turn = (turn + 1) % 3) {
    for (int r = 0; r < height + 2; ++r) {
      WW_GLOBAL const ww_u32 *line =
          before + OFFSET(w.source, wrapped(z, w.size.z), wrapped(corner.y + r - 1, w.size.y), 0);
      const ww_u32 west = line[wrapped(corner.x - 1, w.size.x)] << west_spare;
      const ww_u32 east = line[wrapped(corner.x + width, w.size.x)] << 31 >> spare;
      line += corner.x;
      EACH_WORD(n) {
        const ww_u32 to_west = (n > 0 ? line[n - 1] : west) >> 31, to_east = n + 1 < width ? line[n + 1] << 31 : east;
        const Row sum = add_three(line[n] << 1 | to_west, line[n], line[n] >> 1 | to_east);
        ones[r][n] = sum.ones, twos[r][n] = sum.twos;
      }
    }
    for (int r = 0; r < height; ++r) {
      EACH_WORD(n) {
        const Square sum = add_rows(ROW(r, n), ROW(r + 1, n), ROW(r + 2, n));
        squares[turn][r][0][n] = sum.ones, squares[turn][r][1][n] = sum.twos;
        squares[turn][r][2][n] = sum.fours, squares[turn][r][3][n] = sum.eights;
      }
      if (z <= corner.z) continue;
      const ww_i64 first = OFFSET(w.source, z - 1, corner.y + r, 0) + corner.x;
      EACH_WORD(n)
        after[first + n] = next_word(before[first + n], SQUARE(0, r, n), SQUARE(1, r, n), SQUARE(2, r, n));
      after[first + width - 1] &= ~0u >> spare;
    }
  }
}
