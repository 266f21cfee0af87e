// One step of bit-packed Life on a CPU. A block is one thread, and marches along z with a tile of
// ROWS rows of TILE_WORDS words in the L1 cache.
//
// The rows lie end to end there, so short rows fill the 16-word SIMD vectors too.
#define WORD uint16
#include "bits.h"

#define PITCH (TILE_WORDS + 2)  // with a halo word at each end
#define VECTORS WW_CEIL_DIV(ROWS * PITCH, 16)
#define BUFFER_WORDS (16 * VECTORS + 2 * PITCH + 32)
#define ROW(at) ((Row){vload16(0, ones + (at)), vload16(0, twos + (at))})

WW_KERNEL(1) void life_cpu(LIFE_PARAMETERS(ww_u32), int padding_bits) {
  OPEN_WORLD;
  const Cell origin = tile_origin(w, ww_block());
  const int end = (int)WW_MIN(origin.z + w.tile.z, w.size.z), height = (int)WW_MIN(ROWS, w.size.y - origin.y);
  const int width = (int)WW_MIN(TILE_WORDS, w.size.x - origin.x);
  const int west_padding = origin.x == 0 ? padding_bits : 0;
  const int padding = origin.x + width == w.size.x ? padding_bits : 0;
  ww_u32 planes[2][BUFFER_WORDS], ones[BUFFER_WORDS], twos[BUFFER_WORDS], next[BUFFER_WORDS];
  Square squares[3][VECTORS];
  for (int z = origin.z - 1, phase = 0; z <= end; ++z, ++phase) {
    ww_u32 *plane = planes[phase % 2];
    for (int r = 0; r < height + 2; ++r) {
      __global const ww_u32 *line =
          before + OFFSET(w.source, wrapped(z, w.size.z), wrapped(origin.y + r - 1, w.size.y), 0);
      const ww_u32 east = line[wrapped(origin.x + width, w.size.x)];
      plane[r * PITCH] = line[wrapped(origin.x - 1, w.size.x)] << west_padding;
      WW_UNROLLED(n, TILE_WORDS) if (n < width) plane[r * PITCH + 1 + n] = line[origin.x + n];
      plane[r * PITCH + 1 + width] = east;
      if (padding) plane[r * PITCH + width] |= east << (32 - padding);
    }
    for (int at = 0; at < 16 * VECTORS + 2 * PITCH; at += 16) {
      const Row sum = add_row(vload16(0, plane + at), vload16(0, plane + at + 1), vload16(0, plane + at + 2), 0, 0);
      vstore16(sum.ones, 0, ones + at), vstore16(sum.twos, 0, twos + at);
    }
    for (int v = 0; v < VECTORS; ++v) {
      squares[phase % 3][v] = add_rows(ROW(16 * v), ROW(16 * v + PITCH), ROW(16 * v + 2 * PITCH));
      const WORD alive = vload16(v, planes[1 - phase % 2] + PITCH + 1);
      vstore16(next_word(alive, squares[0][v], squares[1][v], squares[2][v]), v, next);
    }
    for (int r = 0; z > origin.z && r < height; ++r) {
      __global ww_u32 *line = after + OFFSET(w.target, z - 1, origin.y + r, 0) + origin.x;
      WW_UNROLLED(n, TILE_WORDS) if (n < width) line[n] = next[r * PITCH + n];
      line[width - 1] = next[r * PITCH + width - 1] & ~0u >> padding;
    }
  }
}
