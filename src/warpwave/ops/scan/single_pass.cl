// The fourth rung: every element is read once. A block scans one chunk, posts its total, and finds
// its carry among the posts of earlier blocks.
//
// The posts form a tree: the last of each RADIX chunks also posts their sum, one level up, and so
// on. A carry takes fewer than RADIX posts from each level, always the same ones, so the bits do
// not depend on which block ran when. A post waits only for those below it, never for a carry.
//
// Blocks draw their chunks in the order in which they start, so they wait only for running blocks.
#include "chunk.h"
#include "posts.h"

// Each of the first RADIX threads fetches one post of every level, and gets the carry.
WW_FUNCTION value_t look_back(WW_GLOBAL Post *posts, ww_u32 part, ww_u32 parts, value_t total,
                              WW_LOCAL value_t *board) {
  const ww_u32 thread = ww_thread();
  WW_GLOBAL Post *slots[LEVELS];
  Post seen[LEVELS];
  ww_u32 digits[LEVELS];
  if (thread == 0) post(posts + part, total);
  WW_UNROLLED(level, LEVELS) {
    digits[level] = part % RADIX;
    slots[level] = posts + (part - digits[level] + thread);
    if (thread < digits[level]) seen[level] = glance(slots[level]);
    posts += parts, part /= RADIX, parts = parts / RADIX + 1;
  }
  value_t carry = identity();
  bool ends_group = true;
  WW_UNROLLED(level, LEVELS) {
    if (level > 0 && ends_group && thread == 0) post(slots[level] + digits[level], combine(carry, total));
    const value_t earlier = thread < digits[level] ? await(slots[level], seen[level]) : identity();
    carry = combine(warp_reduce(earlier, RADIX, board), carry);
    ends_group = ends_group && digits[level] == RADIX - 1;
  }
  return carry;
}

#if __CUDA_ARCH__ >= 900
#include "ptx/ptx.h"

WW_FUNCTION void prefetch_chunk(const input_t *x, Pass pass, ww_i64 index) {
  const Job job = job_of(pass, index);
  const ww_u64 start = (ww_u64)(x + job.line.source + job.first);
  const ww_u64 first = (start + 15) & -16, end = (start + job.count * sizeof(input_t)) & -16;
  if (first < end) bulk_prefetch_to_l2((const void *)first, end - first);
}

// Memory would idle while blocks wait for their carries. So each asks for the chunk `ahead` of
// its likely own, and the first ones for their own too.
WW_FUNCTION void prefetch_chunks(const input_t *x, Pass pass, int ahead) {
  if (X_ACCESS == SCATTERED || !ahead) return;
  if (ww_thread() == WARP && ww_block() < ahead) prefetch_chunk(x, pass, ww_block());
  if (ww_thread() == 2 * WARP) prefetch_chunk(x, pass, (ww_i64)ww_block() + ahead);
}
#else
#define prefetch_chunks(x, pass, ahead)
#endif

// `state` is all zeros: the count of chunks drawn, then `line_posts` posts for each line.
// Blocks spend much of their time waiting, so as many share a compute unit as registers allow.
WW_KERNEL_SHARING(THREADS, (WORDS * VECTORS > 8 ? 512 : 1024) / THREADS)
void scan_single_pass(PASS_PARAMETERS, WW_ARRAY(Post, state), ww_i64 line_posts, int ahead) {
  WW_SHARED value_t board[BOARD_SIZE], carry;
  WW_SHARED ww_u32 ticket;
  prefetch_chunks(x, pass, ahead);
  WW_OPEN(state);
  OPEN_PASS;
  if (ww_thread() == 0) ticket = ww_atomic_add((WW_GLOBAL ww_u32 *)state, 1u);
  ww_barrier();
  const Job job = job_of(pass, ticket);
  Chunk chunk;
  scan_chunk(&chunk, x + job.line.source + job.first * pass.along.source, pass.along.source,
             job.count, board);
  // Without shuffles, the other warps must come along to the barriers.
  if (ww_thread() < WARP || !HAS_SHUFFLES) {
    WW_GLOBAL Post *posts = state + TICKET_POSTS + ticket / (ww_u32)pass.parts * line_posts;
    const value_t found = look_back(posts, job.part, pass.parts, chunk.share.total, board);
    if (ww_thread() == 0) carry = found;
  }
  ww_barrier();
  store_chunk(&chunk, out + job.line.target + job.first * pass.along.target, pass.along.target,
              job.count, carry);
}
