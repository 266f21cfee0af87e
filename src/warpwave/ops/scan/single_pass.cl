// The fourth rung: a single-pass scan with decoupled look-back, which reads every element once. A
// block scans one tile, publishes its aggregate, and finds its carry in the statuses of earlier
// tiles.
//
// Unlike in CUB, the statuses form a tree: the last of every RADIX tiles also publishes their
// combined aggregate one level up, and so on. A carry combines fewer than RADIX statuses from each
// level, always the same ones, so the result's bits do not depend on the order in which blocks ran.
// A status depends only on the levels below it, never on a carry.
//
// Blocks take tile IDs from an atomic counter as they start, so they wait only for running blocks.
#include "chunk.h"
#include "tile_status.h"

// Each of the first RADIX threads loads one status from every level. All of them return the carry.
WW_FUNCTION value_t look_back(WW_GLOBAL TileStatus *statuses, ww_u32 split, ww_u32 splits, value_t aggregate,
                              WW_LOCAL value_t *temp_storage) {
  const ww_u32 thread = ww_thread();
  WW_GLOBAL TileStatus *slots[LEVELS];
  TileStatus seen[LEVELS];
  ww_u32 digits[LEVELS];
  if (thread == 0) set_status(statuses + split, aggregate);
  WW_UNROLLED(level, LEVELS) {
    digits[level] = split % RADIX;
    slots[level] = statuses + (split - digits[level] + thread);
    if (thread < digits[level]) seen[level] = load_status(slots[level]);
    statuses += splits, split /= RADIX, splits = splits / RADIX + 1;
  }
  value_t carry = identity();
  bool ends_group = true;
  WW_UNROLLED(level, LEVELS) {
    if (level > 0 && ends_group && thread == 0) set_status(slots[level] + digits[level], combine(carry, aggregate));
    const value_t earlier = thread < digits[level] ? wait_for_status(slots[level], seen[level]) : identity();
    carry = combine(warp_reduce(earlier, RADIX, temp_storage), carry);
    ends_group = ends_group && digits[level] == RADIX - 1;
  }
  return carry;
}

#if __CUDA_ARCH__ >= 900
#include "ptx/ptx.h"

WW_FUNCTION void prefetch_tile(const input_t *x, Pass pass, ww_i64 index) {
  const Tile tile = tile_at(pass, index);
  const ww_u64 start = (ww_u64)(x + tile.line.source + tile.first);
  // A bulk prefetch needs an address and a size that are multiples of 16 bytes.
  const ww_u64 first = (start + 15) & -16, end = (start + tile.count * sizeof(input_t)) & -16;
  if (first < end) bulk_prefetch_to_l2((const void *)first, end - first);
}

// Memory would idle while blocks wait for their carries. So each block prefetches into L2 the tile
// `prefetch_distance` after the one that it will probably get, and the first blocks their own too.
WW_FUNCTION void prefetch_tiles(const input_t *x, Pass pass, int prefetch_distance) {
  if (X_ACCESS == SCATTERED || !prefetch_distance) return;
  if (ww_thread() == WARP && ww_block() < prefetch_distance) prefetch_tile(x, pass, ww_block());
  if (ww_thread() == 2 * WARP) prefetch_tile(x, pass, (ww_i64)ww_block() + prefetch_distance);
}
#else
#define prefetch_tiles(x, pass, prefetch_distance)
#endif

// `state` starts as zeros. It holds the tile counter, and then `statuses_per_line` statuses for
// each line. Blocks spend much of their time waiting, so the launch bounds ask for high occupancy:
// 1,024 threads per SM, or 512 where the prefixes need more registers.
WW_KERNEL_SHARING(THREADS, (WORDS * VECTORS > 8 ? 512 : 1024) / THREADS)
void scan_single_pass(PASS_PARAMETERS, WW_ARRAY(TileStatus, state), ww_i64 statuses_per_line, int prefetch_distance) {
  WW_SHARED value_t temp_storage[TEMP_STORAGE_SIZE], carry;
  WW_SHARED ww_u32 tile_id;
  prefetch_tiles(x, pass, prefetch_distance);
  WW_OPEN(state);
  OPEN_PASS;
  if (ww_thread() == 0) tile_id = ww_atomic_add((WW_GLOBAL ww_u32 *)state, 1u);
  ww_barrier();
  const Tile tile = tile_at(pass, tile_id);
  Chunk chunk;
  scan_chunk(&chunk, x + tile.line.source + tile.first * pass.along.source, pass.along.source,
             tile.count, temp_storage);
  // Without shuffles, look_back contains barriers, which the other warps must reach too.
  if (ww_thread() < WARP || !HAS_SHUFFLES) {
    WW_GLOBAL TileStatus *statuses = state + COUNTER_SLOTS + tile_id / (ww_u32)pass.splits * statuses_per_line;
    const value_t found = look_back(statuses, tile.split, pass.splits, chunk.warps.aggregate, temp_storage);
    if (ww_thread() == 0) carry = found;
  }
  ww_barrier();
  store_chunk(&chunk, out + tile.line.target + tile.first * pass.along.target, pass.along.target,
              tile.count, carry);
}
