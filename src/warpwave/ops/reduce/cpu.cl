// Reduces contiguous lines on a CPU. A block is one thread, and takes whole tiles.
//
// The loops are left for the compiler to vectorise: each of LANES accumulators takes every LANES-th
// element. For argmin and argmax, a second pass over the winning lanes finds the index.
#include "pass.h"

// A lane takes UNROLL elements at once. They lie in one vector, so memory is still read in order.
#define LANES (1 << LEVELS)
#define UNROLL (VEC_SIZE / LANES)

#define EACH_LANE(e, count) _Pragma("unroll 1") for (int e = 0; e < (count); ++e)

WW_FUNCTION bool is_winner(number_t number, number_t best) { return number == best || number != number; }

WW_FUNCTION number_t merge_unrolled(WW_GLOBAL const input_t *first, ww_i64 step) {
  number_t number = number_of(*first);
  WW_UNROLLED(i, UNROLL - 1) number = merge(number, number_of(first[(i + 1) * step]));
  return number;
}

WW_KERNEL(1) void reduce_cpu(PASS_PARAMETERS) {
  OPEN_PASS;
  const ww_i64 step = STEP(X_ACCESS, pass.along.source);
  for (int iteration = 0; iteration < (int)pass.tiles_per_group; ++iteration) {
    const Tile tile = tile_at(pass, tile_index(pass, iteration, 1));
    if (!tile.exists) return;
    WW_GLOBAL const input_t *source = x + tile.line.source + tile.first * step;
    number_t lanes[LANES];
    EACH_LANE(e, LANES) lanes[e] = identity_number();
    const int in_vectors = tile.count / VEC_SIZE * VEC_SIZE;
    for (int at = 0; at < in_vectors; at += VEC_SIZE)
      EACH_LANE(e, LANES) lanes[e] = merge(lanes[e], merge_unrolled(source + (at + e) * step, LANES * step));
    for (int at = in_vectors; at < tile.count; at += LANES) {
      const int count = WW_MIN(tile.count - at, LANES);
      EACH_LANE(e, count) lanes[e] = merge(lanes[e], number_of(source[(at + e) * step]));
    }
    number_t tree[LANES / 2];
    for (int e = 0; e < LANES / 2; ++e) tree[e] = merge(lanes[e], lanes[e + LANES / 2]);
    WW_UNROLLED(level, LEVELS - 1) {
      const int width = LANES / 4 >> level;
      for (int e = 0; e < width; ++e) tree[e] = merge(tree[e], tree[e + width]);
    }
    const number_t total = tree[0];
    int index = tile.count;
    if (FINDS_INDEX) EACH_LANE(e, LANES) if (is_winner(lanes[e], total)) {
      for (int at = e; at < index; at += LANES)
        if (is_winner(number_of(source[at * step]), total)) index = at;
    }
    out[tile.line.target + tile.split * pass.along.target] = to_output(value_of(total, tile.first + index));
  }
}
