// A block scan in registers: a group of threads scans CHUNK consecutive elements.
//
// Each warp has a contiguous range of the chunk, and reads it in a warp-striped arrangement of
// VECTORS vectors per lane, so accesses coalesce without a transpose through shared memory.
#pragma once
#include "scan.h"

#define LANES WW_MIN(GROUP_SIZE, WARP)
#define CHUNK (GROUP_SIZE * VECTORS * VEC_SIZE)

typedef struct {
  value_t prefixes[VECTORS][VEC_SIZE];  // from the start of the warp's range
  WarpPrefix warps;
} Chunk;

// The offset in the chunk of one of this thread's vectors.
WW_FUNCTION int start_of(int vector) {
  const ww_u32 rank = (ww_u32)ww_thread() % GROUP_SIZE;
  return ((rank / LANES * VECTORS + vector) * LANES + rank % LANES) * VEC_SIZE;
}

// `count` is the number of elements that are left in the line, which may be none.
WW_FUNCTION void scan_chunk(Chunk *c, WW_GLOBAL const input_t *source, ww_i64 stride, int count,
                            WW_LOCAL value_t *temp_storage) {
  const ww_i64 step = STEP(X_ACCESS, stride);
  if (count >= CHUNK) {
    Vector vectors[VECTORS];
    WW_UNROLLED(p, VECTORS) LOAD_VECTOR(Vector, vectors[p], X_ACCESS, source + start_of(p) * step, step);
    WW_UNROLLED(p, VECTORS) WW_UNROLLED(e, VEC_SIZE) c->prefixes[p][e] = to_value(vectors[p].at[e], 0);
  } else {
    WW_UNROLLED(p, VECTORS) WW_UNROLLED(e, VEC_SIZE) {
      const int at = start_of(p) + e;
      c->prefixes[p][e] = at < count ? to_value(source[at * step], 0) : identity();
    }
  }
  value_t running = identity();
  WW_UNROLLED(p, VECTORS) {
    value_t own[VEC_SIZE + 1];
    own[0] = identity(), own[1] = c->prefixes[p][0];
    WW_UNROLLED(e, VEC_SIZE - 1) own[e + 2] = combine(own[e + 1], c->prefixes[p][e + 1]);
    const value_t up_to_here = warp_scan(own[VEC_SIZE], LANES, temp_storage);
    const value_t before = combine(running, shuffle_up(up_to_here, 1, LANES, temp_storage));
    WW_UNROLLED(e, VEC_SIZE) c->prefixes[p][e] = combine(before, own[e + !EXCLUSIVE]);
    running = combine(running, shuffle_last(up_to_here, LANES, temp_storage));
  }
  c->warps = scan_warp_aggregates(running, GROUP_SIZE, temp_storage);
}

// `carry` is the aggregate of everything before the chunk.
WW_FUNCTION void store_chunk(const Chunk *c, WW_GLOBAL output_t *target, ww_i64 stride, int count,
                             value_t carry) {
  const ww_i64 step = STEP(OUT_ACCESS, stride);
  const value_t base = combine(carry, c->warps.prefix);
  WW_UNROLLED(p, VECTORS) {
    Results results;
    WW_UNROLLED(e, VEC_SIZE) results.at[e] = to_output(combine(base, c->prefixes[p][e]));
    const int at = start_of(p);
    if (at + VEC_SIZE <= count) STORE_VECTOR(Results, results, OUT_ACCESS, target + at * step, step);
    else WW_UNROLLED(e, VEC_SIZE) if (at + e < count) target[(at + e) * step] = results.at[e];
  }
}
