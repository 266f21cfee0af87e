// The first rung, and the copy for arrays that run the same way: no shared memory.
//
// A team of TEAM threads copies a run of TEAM * ITEMS words along the axis that runs fastest in
// `out`. Unless `x` runs that way too, each word comes from another cache line.
#include "portable/axes.h"
#include "words.h"

typedef struct { Axes outer; Axis last; ww_i64 runs, jobs, rounds; } Shape;

WW_KERNEL(THREADS) void transpose_gather(WW_ARRAY(const word_t, x), WW_ARRAY(word_t, out), Shape s) {
  WW_OPEN(x);
  WW_OPEN(out);
  pdl_wait();
  pdl_launch_dependents();
  for (int round = 0; round < (int)s.rounds; ++round) {
    ww_i64 job = (ww_block() * s.rounds + round) * (THREADS / TEAM) + (ww_u32)ww_thread() / TEAM;
    if (job >= s.jobs) return;
    const ww_i64 first = split_off(&job, s.runs) * (TEAM * ITEMS) + (ww_u32)ww_thread() % TEAM;
    const Offsets line = locate(s.outer, job);
    WW_GLOBAL const word_t *source = x + line.source + first * s.last.source;
    WW_GLOBAL word_t *target = out + line.target + first * s.last.target;
    const int count = (int)WW_MIN(s.last.size - first, TEAM * ITEMS);
#if THREADS == 1
    for (int at = 0; at < count; ++at) target[at * s.last.target] = source[at * s.last.source];
#else
    word_t words[ITEMS];  // all loads are under way before the first store waits for one
    WW_UNROLLED(i, ITEMS) if (i * TEAM < count) words[i] = source[i * TEAM * s.last.source];
    WW_UNROLLED(i, ITEMS) if (i * TEAM < count) target[i * TEAM * s.last.target] = words[i];
#endif
  }
}
