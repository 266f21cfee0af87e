// min, max, argmin and argmax of contiguous lines on a CPU, where a block is one thread.
//
// Unlike in cpu.cl, each SIMD lane keeps its best number together with its index, so no branch
// depends on the data. A short last vector starts early, since seeing an element twice changes
// nothing. UNROLL vectors are compared with each other first, which shortens the dependency chain.
#include "pass.h"

typedef number_t Numbers __attribute__((ext_vector_type(VEC_SIZE)));
// What a comparison gives: integers as wide as the numbers.
typedef __typeof__((Numbers)0 < (Numbers)0) Indices;

// The swizzles are those of a butterfly reduction across the lanes.
#if VEC_SIZE == 8
#define LANES (Indices)(0, 1, 2, 3, 4, 5, 6, 7)
#define WITH_EACH_PARTNER(take) take(s45670123) take(s23016745) take(s10325476)
#else
#define LANES (Indices)(0, 1, 2, 3)
#define WITH_EACH_PARTNER(take) take(s2301) take(s1032)
#endif

// A NaN beats every number, but no NaN.
#define BEATS(a, b) (~(FINDS_MIN ? a >= b : a <= b) & (b == b))
#define KEEP_BETTER(kept, kept_starts, other, other_starts) { \
  const Indices wins = BEATS(other, kept); \
  kept = wins ? other : kept, kept_starts = wins ? other_starts : kept_starts; \
}
// A line that IS_TINY is shorter than a vector, and is padded with its first element.
#define INSIDE(index) (IS_TINY ? WW_MAX(index, 0) : index)

WW_KERNEL(1) void reduce_cpu_minmax(PASS_PARAMETERS) {
  OPEN_PASS;
  const ww_i64 step = STEP(X_ACCESS, pass.along.source);
  for (int iteration = 0; iteration < (int)pass.tiles_per_group; ++iteration) {
    const Tile tile = tile_at(pass, tile_index(pass, iteration, 1));
    if (!tile.exists) return;
    WW_GLOBAL const input_t *source = x + tile.line.source + tile.first * step;
    Numbers best = identity_number();
    Indices starts = WW_MIN(0, tile.count - VEC_SIZE);
    for (int next = 0; next < tile.count; next += UNROLL * VEC_SIZE) {
      Numbers local_best;
      Indices local_starts;
      WW_UNROLLED(i, UNROLL) {
        const int at = WW_MIN(next + i * VEC_SIZE, tile.count - VEC_SIZE);
        Numbers numbers;
        WW_UNROLLED(e, VEC_SIZE) numbers[e] = number_of(source[INSIDE(at + e) * step]);
        if (i == 0) local_best = numbers, local_starts = at;
        else KEEP_BETTER(local_best, local_starts, numbers, (Indices)at)
      }
      KEEP_BETTER(best, starts, local_best, local_starts)
    }
    Numbers total = best;
#define TAKE_BETTER(partner) total = BEATS(total.partner, total) ? total.partner : total;
    WITH_EACH_PARTNER(TAKE_BETTER)
    Indices indices = BEATS(total, best) ? (Indices)tile.count : starts + LANES;
#define TAKE_EARLIER(partner) indices = indices.partner < indices ? indices.partner : indices;
    WITH_EACH_PARTNER(TAKE_EARLIER)
    const value_t found = value_of(total.s0, tile.first + INSIDE(indices.s0));
    out[tile.line.target + tile.split * pass.along.target] = to_output(found);
  }
}
