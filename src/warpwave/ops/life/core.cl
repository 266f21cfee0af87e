// A bit for each cell, for a CPU. A block is one thread, and marches along z with ROWS rows
// of STRIP words in the first cache. They lie end to end there, so short rows fill vectors too.
#define WORD uint16
#include "bits.h"

#define PITCH (STRIP + 2)  // with a neighbour's word at each end
#define VECTORS WW_CEIL_DIV(ROWS * PITCH, 16)
#define ROOM (16 * VECTORS + 2 * PITCH + 32)
#define ROW(at) ((Row){vload16(0, ones + (at)), vload16(0, twos + (at))})

WW_KERNEL(1) void life_core(LIFE_PARAMETERS(ww_u32), int spare_bits) {
  OPEN_WORLD;
  const Cell corner = corner_of(w, ww_block());
  const int end = (int)WW_MIN(corner.z + w.span.z, w.size.z), height = (int)WW_MIN(ROWS, w.size.y - corner.y);
  const int width = (int)WW_MIN(STRIP, w.size.x - corner.x);
  const int west_spare = corner.x == 0 ? spare_bits : 0, spare = corner.x + width == w.size.x ? spare_bits : 0;
  ww_u32 planes[2][ROOM], ones[ROOM], twos[ROOM], next[ROOM];
  Square squares[3][VECTORS];
  for (int z = corner.z - 1, turn = 0; z <= end; ++z, ++turn) {
    ww_u32 *plane = planes[turn % 2];
    for (int r = 0; r < height + 2; ++r) {
      __global const ww_u32 *line = before + OFFSET(w.source, wrapped(z, w.size.z), wrapped(corner.y + r - 1, w.size.y), 0);
      const ww_u32 east = line[wrapped(corner.x + width, w.size.x)];
      plane[r * PITCH] = line[wrapped(corner.x - 1, w.size.x)] << west_spare;
      WW_UNROLLED(n, STRIP) if (n < width) plane[r * PITCH + 1 + n] = line[corner.x + n];
      plane[r * PITCH + 1 + width] = east;
      if (spare) plane[r * PITCH + width] |= east << (32 - spare);
    }
    for (int at = 0; at < 16 * VECTORS + 2 * PITCH; at += 16) {
      const Row sum = add_row(vload16(0, plane + at), vload16(0, plane + at + 1), vload16(0, plane + at + 2), 0, 0);
      vstore16(sum.ones, 0, ones + at), vstore16(sum.twos, 0, twos + at);
    }
    for (int v = 0; v < VECTORS; ++v) {
      squares[turn % 3][v] = add_rows(ROW(16 * v), ROW(16 * v + PITCH), ROW(16 * v + 2 * PITCH));
      const WORD alive = vload16(v, planes[1 - turn % 2] + PITCH + 1);
      vstore16(next_word(alive, squares[0][v], squares[1][v], squares[2][v]), v, next);
    }
    for (int r = 0; z > corner.z && r < height; ++r) {
      __global ww_u32 *line = after + OFFSET(w.target, z - 1, corner.y + r, 0) + corner.x;
      WW_UNROLLED(n, STRIP) if (n < width) line[n] = next[r * PITCH + n];
      line[width - 1] = next[r * PITCH + width - 1] & ~0u >> spare;
    }
  }
}
