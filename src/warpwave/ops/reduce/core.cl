// For a CPU, and lines that run along memory. A block is one thread.
//
// Its loops are left for the compiler to vectorise: each of LANES lanes takes every LANES-th
// element. A place is found in a second look at the lanes that won.
#include "pass.h"

// A lane takes FOLD elements at once. They lie in one packet, so memory is still read in order.
#define LANES (1 << LEVELS)
#define FOLD (VEC_SIZE / LANES)

#define EACH_LANE(e, count) _Pragma("unroll 1") for (int e = 0; e < (count); ++e)

WW_FUNCTION bool is_winner(number_t number, number_t best) { return number == best || number != number; }

WW_FUNCTION number_t folded(WW_GLOBAL const input_t *first, ww_i64 step) {
  number_t number = number_of(*first);
  WW_UNROLLED(i, FOLD - 1) number = merge(number, number_of(first[(i + 1) * step]));
  return number;
}

WW_KERNEL(1) void reduce_core(PASS_PARAMETERS) {
  OPEN_PASS;
  const ww_i64 step = STEP(X_ACCESS, pass.along.source);
  for (int round = 0; round < (int)pass.rounds; ++round) {
    const Job job = job_of(pass, job_index(pass, round, 1));
    if (!job.exists) return;
    WW_GLOBAL const input_t *source = x + job.line.source + job.first * step;
    number_t lanes[LANES];
    EACH_LANE(e, LANES) lanes[e] = neutral_number();
    const int in_packets = job.count / VEC_SIZE * VEC_SIZE;
    for (int at = 0; at < in_packets; at += VEC_SIZE)
      EACH_LANE(e, LANES) lanes[e] = merge(lanes[e], folded(source + (at + e) * step, LANES * step));
    for (int at = in_packets; at < job.count; at += LANES) {
      const int count = WW_MIN(job.count - at, LANES);
      EACH_LANE(e, count) lanes[e] = merge(lanes[e], number_of(source[(at + e) * step]));
    }
    number_t tree[LANES / 2];
    for (int e = 0; e < LANES / 2; ++e) tree[e] = merge(lanes[e], lanes[e + LANES / 2]);
    WW_UNROLLED(level, LEVELS - 1) {
      const int width = LANES / 4 >> level;
      for (int e = 0; e < width; ++e) tree[e] = merge(tree[e], tree[e + width]);
    }
    const number_t total = tree[0];
    int place = job.count;
    if (FINDS_PLACE) EACH_LANE(e, LANES) if (is_winner(lanes[e], total)) {
      for (int at = e; at < place; at += LANES)
        if (is_winner(number_of(source[at * step]), total)) place = at;
    }
    out[job.line.target + job.part * pass.along.target] = finish(value_of(total, job.first + place));
  }
}
