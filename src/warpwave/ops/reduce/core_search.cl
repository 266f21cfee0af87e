// For a CPU: an extreme, and its place, in a line along memory. A block is one thread.
//
// Each lane keeps its best number and where it was, so that no branch depends on the data. A
// short last packet begins early, since seeing an element twice changes nothing. FOLD packets
// meet each other first, so that fewer comparisons wait for the one before.
#include "pass.h"

typedef number_t Numbers __attribute__((ext_vector_type(VEC_SIZE)));
// What a comparison gives: integers as wide as the numbers.
typedef __typeof__((Numbers)0 < (Numbers)0) Places;

#if VEC_SIZE == 8
#define LANES (Places)(0, 1, 2, 3, 4, 5, 6, 7)
#define WITH_EACH_PARTNER(take) take(s45670123) take(s23016745) take(s10325476)
#else
#define LANES (Places)(0, 1, 2, 3)
#define WITH_EACH_PARTNER(take) take(s2301) take(s1032)
#endif

// A NaN beats every number, but no NaN.
#define BEATS(a, b) (~(FINDS_LEAST ? a >= b : a <= b) & (b == b))
#define KEEP_BETTER(kept, kept_starts, rival, rival_starts) { \
  const Places wins = BEATS(rival, kept); \
  kept = wins ? rival : kept, kept_starts = wins ? rival_starts : kept_starts; \
}
// A line that IS_TINY is shorter than a packet, which its first element fills up.
#define INSIDE(place) (IS_TINY ? WW_MAX(place, 0) : place)

WW_KERNEL(1) void reduce_core_search(PASS_PARAMETERS) {
  OPEN_PASS;
  const ww_i64 step = STEP(X_ACCESS, pass.along.source);
  for (int round = 0; round < (int)pass.rounds; ++round) {
    const Job job = job_of(pass, job_index(pass, round, 1));
    if (!job.exists) return;
    WW_GLOBAL const input_t *source = x + job.line.source + job.first * step;
    Numbers best = neutral_number();
    Places starts = WW_MIN(0, job.count - VEC_SIZE);
    for (int next = 0; next < job.count; next += FOLD * VEC_SIZE) {
      Numbers leaders;
      Places leader_starts;
      WW_UNROLLED(i, FOLD) {
        const int at = WW_MIN(next + i * VEC_SIZE, job.count - VEC_SIZE);
        Numbers numbers;
        WW_UNROLLED(e, VEC_SIZE) numbers[e] = number_of(source[INSIDE(at + e) * step]);
        if (i == 0) leaders = numbers, leader_starts = at;
        else KEEP_BETTER(leaders, leader_starts, numbers, (Places)at)
      }
      KEEP_BETTER(best, starts, leaders, leader_starts)
    }
    Numbers total = best;
#define TAKE_BETTER(partner) total = BEATS(total.partner, total) ? total.partner : total;
    WITH_EACH_PARTNER(TAKE_BETTER)
    Places places = BEATS(total, best) ? (Places)job.count : starts + LANES;
#define TAKE_EARLIER(partner) places = places.partner < places ? places.partner : places;
    WITH_EACH_PARTNER(TAKE_EARLIER)
    const value_t found = value_of(total.s0, job.first + INSIDE(places.s0));
    out[job.line.target + job.part * pass.along.target] = finish(found);
  }
}
