// The fifth rung, for lines that run along memory: vector loads, and a tree in registers.
//
// A team of TEAM threads has one job. Each thread adds every TEAM-th packet into SUMS values that
// do not wait for each other, and the warps finish with shuffles. An element's place in that order
// depends on its index alone, so the bits do not depend on alignment.
#include "pass.h"

WW_KERNEL(THREADS) void reduce_rows(PASS_PARAMETERS) {
  WW_SHARED value_t board[BOARD_SIZE];
  OPEN_PASS;
  const ww_i64 step = STEP(X_ACCESS, pass.along.source);
  for (int round = 0; round < (int)pass.rounds; ++round) {
    const Job job = job_of(pass, job_index(pass, round, TEAM));
    const int member = (ww_u32)ww_thread() % TEAM;
    WW_GLOBAL const input_t *source = x + job.line.source + job.first * step;
    value_t sums[SUMS];
    WW_UNROLLED(e, SUMS) sums[e] = identity();

    int at = member * VEC_SIZE;
#define ADD_VECTORS(depth)                                                               \
    _Pragma("unroll 1")                                                                  \
    for (; at + ((depth - 1) * TEAM + 1) * VEC_SIZE <= job.count; at += depth * TEAM * VEC_SIZE) { \
      Vector packets[depth];                                                             \
      WW_UNROLLED(d, depth)                                                              \
        LOAD_VECTOR(Vector, packets[d], X_ACCESS, source + (at + d * TEAM * VEC_SIZE) * step, step); \
      value_t batch[SUMS];  /* added up first, which shortens the chains of roundings */ \
      WW_UNROLLED(d, depth) WW_UNROLLED(e, VEC_SIZE) {                                     \
        const value_t one = lift(packets[d].at[e], job.first + (at + d * TEAM * VEC_SIZE + e)); \
        batch[e % SUMS] = d == 0 && e < SUMS ? one : combine(batch[e % SUMS], one);      \
      }                                                                                  \
      WW_UNROLLED(e, SUMS) sums[e] = combine(sums[e], batch[e]);                         \
    }
    ADD_VECTORS(DEPTH)
    ADD_VECTORS(1)
    value_t rest = identity();
#pragma unroll 1
    for (; at < job.count; ++at) rest = combine(rest, lift(source[at * step], job.first + at));

#pragma unroll
    for (int width = SUMS / 2; width > 0; width /= 2)
      WW_UNROLLED(e, width) sums[e] = combine(sums[e], sums[e + width]);
    const value_t total = team_reduce(combine(sums[0], rest), TEAM, board);
    if (member == 0 && job.exists) out[job.line.target + job.part * pass.along.target] = finish(total);
  }
}
