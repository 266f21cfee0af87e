// A team's scan of CHUNK consecutive elements, in registers.
//
// Each warp has one stretch of the chunk, and reads it in VECTORS rounds of one packet a lane, so
// that accesses coalesce without a detour through shared memory.
#pragma once
#include "scan.h"

#define LANES WW_MIN(TEAM, WARP)
#define CHUNK (TEAM * VECTORS * VEC_SIZE)

typedef struct {
  value_t sums[VECTORS][VEC_SIZE];  // from the start of the warp's stretch
  Share share;
} Chunk;

// Where in the chunk a packet of this thread starts.
WW_FUNCTION int start_of(int packet) {
  const ww_u32 member = (ww_u32)ww_thread() % TEAM;
  return ((member / LANES * VECTORS + packet) * LANES + member % LANES) * VEC_SIZE;
}

// `count` elements are left of the line, which may be none.
WW_FUNCTION void scan_chunk(Chunk *c, WW_GLOBAL const input_t *source, ww_i64 stride, int count,
                            WW_LOCAL value_t *board) {
  const ww_i64 step = STEP(X_ACCESS, stride);
  if (count >= CHUNK) {
    Vector packets[VECTORS];
    WW_UNROLLED(p, VECTORS) LOAD_VECTOR(Vector, packets[p], X_ACCESS, source + start_of(p) * step, step);
    WW_UNROLLED(p, VECTORS) WW_UNROLLED(e, VEC_SIZE) c->sums[p][e] = lift(packets[p].at[e], 0);
  } else {
    WW_UNROLLED(p, VECTORS) WW_UNROLLED(e, VEC_SIZE) {
      const int at = start_of(p) + e;
      c->sums[p][e] = at < count ? lift(source[at * step], 0) : identity();
    }
  }
  value_t running = identity();
  WW_UNROLLED(p, VECTORS) {
    value_t own[VEC_SIZE + 1];
    own[0] = identity(), own[1] = c->sums[p][0];
    WW_UNROLLED(e, VEC_SIZE - 1) own[e + 2] = combine(own[e + 1], c->sums[p][e + 1]);
    const value_t up_to_here = warp_scan(own[VEC_SIZE], LANES, board);
    const value_t before = combine(running, from_earlier(up_to_here, 1, LANES, board));
    WW_UNROLLED(e, VEC_SIZE) c->sums[p][e] = combine(before, own[e + !EXCLUSIVE]);
    running = combine(running, from_last(up_to_here, LANES, board));
  }
  c->share = across_warps(running, TEAM, board);
}

// `carry` is the total of all that comes before the chunk.
WW_FUNCTION void store_chunk(const Chunk *c, WW_GLOBAL output_t *target, ww_i64 stride, int count,
                             value_t carry) {
  const ww_i64 step = STEP(OUT_ACCESS, stride);
  const value_t base = combine(carry, c->share.before);
  WW_UNROLLED(p, VECTORS) {
    Results results;
    WW_UNROLLED(e, VEC_SIZE) results.at[e] = finish(combine(base, c->sums[p][e]));
    const int at = start_of(p);
    if (at + VEC_SIZE <= count) STORE_VECTOR(Results, results, OUT_ACCESS, target + at * step, step);
    else WW_UNROLLED(e, VEC_SIZE) if (at + e < count) target[(at + e) * step] = results.at[e];
  }
}
