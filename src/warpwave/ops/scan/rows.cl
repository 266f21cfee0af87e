// The third rung, for lines that run along memory: each thread scans its own elements first, so
// the costly steps between threads serve many. A team walks through its job chunk by chunk.
#include "chunk.h"

#define GROUP 16  // chunks are added up in groups, which shortens the chains of roundings

WW_KERNEL(THREADS) void scan_rows(SCAN_PARAMETERS) {
  WW_SHARED value_t board[BOARD_SIZE];
  OPEN_SCAN;
  for (int round = 0; round < (int)pass.rounds; ++round) {
    const ww_i64 index = job_index(pass, round, TEAM);
    const Job job = job_of(pass, index);
    value_t carry = IS_SPLIT && job.exists ? carries[index] : identity();
    value_t running = identity();
    // The block's teams meet at barriers, so one with a shorter job takes all the steps too.
    for (int at = 0; at < (TEAM == THREADS ? job.count : (int)pass.span); at += CHUNK) {
      const ww_i64 first = job.first + at;
      Chunk chunk;
      scan_chunk(&chunk, x + job.line.source + first * pass.along.source, pass.along.source,
                 job.count - at, board);
      store_chunk(&chunk, out + job.line.target + first * pass.along.target, pass.along.target,
                  job.count - at, combine(carry, running));
      running = combine(running, chunk.share.total);
      if ((at / CHUNK + 1) % GROUP == 0) carry = combine(carry, running), running = identity();
    }
  }
}
