// Scans contiguous lines: the third rung, which adds thread coarsening.
//
// A group of GROUP_SIZE threads scans its tile chunk by chunk. Each thread first scans its own
// elements serially, so the costly steps between threads serve many elements.
#include "chunk.h"

// This many chunks are summed from zero before they join the carry, which lowers the rounding error.
#define CHUNKS_PER_CARRY 16

WW_KERNEL(THREADS) void scan_rows(SCAN_PARAMETERS) {
  WW_SHARED value_t temp_storage[TEMP_STORAGE_SIZE];
  OPEN_SCAN;
  for (int iteration = 0; iteration < (int)pass.tiles_per_group; ++iteration) {
    const ww_i64 index = tile_index(pass, iteration, GROUP_SIZE);
    const Tile tile = tile_at(pass, index);
    value_t carry = IS_SPLIT && tile.exists ? carries[index] : identity();
    value_t running = identity();
    // The block's groups share barriers, so a group with a shorter tile still takes every step.
    for (int at = 0; at < (GROUP_SIZE == THREADS ? tile.count : (int)pass.split_length); at += CHUNK) {
      const ww_i64 first = tile.first + at;
      Chunk chunk;
      scan_chunk(&chunk, x + tile.line.source + first * pass.along.source, pass.along.source,
                 tile.count - at, temp_storage);
      store_chunk(&chunk, out + tile.line.target + first * pass.along.target, pass.along.target,
                  tile.count - at, combine(carry, running));
      running = combine(running, chunk.warps.aggregate);
      if ((at / CHUNK + 1) % CHUNKS_PER_CARRY == 0) carry = combine(carry, running), running = identity();
    }
  }
}
