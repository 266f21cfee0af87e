// A chained scan of integers on a CPU, where a block is one thread.
//
// It reduces its tile, waits for the previous tile's inclusive prefix, publishes its own, and then
// scans the tile while that is still in the core's cache.
#include "tile_status.h"

#define ELEMENT_AT(at) to_value(source[(at) * STEP(X_ACCESS, pass.along.source)], 0)

// `state` starts as zeros. It holds the tile counter, and then a status for each tile.
WW_KERNEL(1) void scan_cpu_chained(PASS_PARAMETERS, WW_ARRAY(TileStatus, state)) {
  WW_OPEN(state);
  OPEN_PASS;
  for (int iteration = 0; iteration < (int)pass.tiles_per_group; ++iteration) {
    // Tile IDs are handed out in order, so the previous tile belongs to a block that has started.
    const ww_u32 tile_id = ww_atomic_add((WW_GLOBAL ww_u32 *)state, 1u);
    const Tile tile = tile_at(pass, tile_id);
    if (!tile.exists) return;
    WW_GLOBAL const input_t *source = x + tile.line.source + tile.first * pass.along.source;
    WW_GLOBAL output_t *target = out + tile.line.target + tile.first * pass.along.target;
    WW_GLOBAL TileStatus *own = state + COUNTER_SLOTS + tile_id;
    value_t aggregate = identity();
    for (ww_i64 at = 0; at < tile.count; ++at) aggregate = combine(aggregate, ELEMENT_AT(at));
    value_t carry = tile.split ? wait_for_status(own - 1, load_status(own - 1)) : identity();
    set_status(own, combine(carry, aggregate));
    for (ww_i64 at = 0; at < tile.count; ++at) {
      const value_t before = carry;
      carry = combine(carry, ELEMENT_AT(at));
      target[at * STEP(OUT_ACCESS, pass.along.target)] = to_output(EXCLUSIVE ? before : carry);
    }
  }
}
