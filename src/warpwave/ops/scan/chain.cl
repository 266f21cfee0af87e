// For integers on a CPU, where a block is one thread. It totals its part, takes the carry from
// the part before, passes it on, and scans the part while that is still in the core's cache.
#include "posts.h"

#define ELEMENT_AT(at) lift(source[(at) * STEP(X_ACCESS, pass.along.source)], 0)

// `state` is all zeros: the count of parts drawn, then a post for each.
WW_KERNEL(1) void scan_chain(PASS_PARAMETERS, WW_ARRAY(Post, state)) {
  WW_OPEN(state);
  OPEN_PASS;
  for (int round = 0; round < (int)pass.rounds; ++round) {
    // Parts are drawn in order, so the one before belongs to a block that is running.
    const ww_u32 ticket = ww_atomic_add((WW_GLOBAL ww_u32 *)state, 1u);
    const Job job = job_of(pass, ticket);
    if (!job.exists) return;
    WW_GLOBAL const input_t *source = x + job.line.source + job.first * pass.along.source;
    WW_GLOBAL output_t *target = out + job.line.target + job.first * pass.along.target;
    WW_GLOBAL Post *own = state + TICKET_POSTS + ticket;
    value_t total = identity();
    for (ww_i64 at = 0; at < job.count; ++at) total = combine(total, ELEMENT_AT(at));
    value_t carry = job.part ? await(own - 1, glance(own - 1)) : identity();
    post(own, combine(carry, total));
    for (ww_i64 at = 0; at < job.count; ++at) {
      const value_t before = carry;
      carry = combine(carry, ELEMENT_AT(at));
      target[at * STEP(OUT_ACCESS, pass.along.target)] = finish(EXCLUSIVE ? before : carry);
    }
  }
}
