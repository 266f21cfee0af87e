// Sums and prefix sums across a team: `width` consecutive threads, a power of two up to a block.
//
// Define THREADS, `value_t`, `identity()` and a commutative `combine(a, b)` first. All threads of
// a block call these together, with one `WW_SHARED value_t board[BOARD_SIZE]`. Values are combined
// in a fixed order.
#pragma once
#include "portable.h"

// OpenCL 1.2 has no warps, so there the lanes meet in shared memory, and any size will do.
#ifndef WARP_SIZE
#define WARP_SIZE (32 << IS_WAVE64)
#endif
#if defined(__HIP__) && defined(__GFX9__)
#define IS_WAVE64 1
#else
#define IS_WAVE64 0
#endif
#define WARP WW_MIN(WARP_SIZE, THREADS)

WW_FUNCTION int own_lane() { return (ww_u32)ww_thread() % WARP; }

#if defined(__OPENCL_VERSION__)
#define HAS_SHUFFLES 0
#define BOARD_SIZE THREADS

WW_FUNCTION value_t from_lane(value_t value, int lane, WW_LOCAL value_t *board) {
  if (THREADS == 1) return value;
  board[ww_thread()] = value;
  ww_barrier();
  value = board[ww_thread() - own_lane() + (lane & (WARP - 1))];
  ww_barrier();
  return value;
}
#else
#define HAS_SHUFFLES 1
#define BOARD_SIZE (THREADS / WARP)

WW_FUNCTION value_t from_lane(value_t value, int lane, value_t *) {
  union { value_t whole; int words[sizeof(value_t) / 4]; } both = {value};
  WW_UNROLLED(i, sizeof(value_t) / 4) {
#if defined(__HIP__)
    both.words[i] = __builtin_amdgcn_ds_bpermute(4 * (lane & (WARP - 1)), both.words[i]);
#else
    both.words[i] = __shfl_sync(0xffffffff, both.words[i], lane);
#endif
  }
  return both.whole;
}
#endif

// The value of the last lane in a group of `lanes`.
WW_FUNCTION value_t from_last(value_t value, int lanes, WW_LOCAL value_t *board) {
  return lanes == 1 ? value : from_lane(value, own_lane() | (lanes - 1), board);
}

// The value of the lane `distance` before in a group of `lanes`, or the identity.
WW_FUNCTION value_t from_earlier(value_t value, int distance, int lanes, WW_LOCAL value_t *board) {
  if (lanes == 1) return identity();
  value = from_lane(value, own_lane() - distance, board);
  return (own_lane() & (lanes - 1)) >= distance ? value : identity();
}

// Every lane gets the total of its group of `lanes`.
WW_FUNCTION value_t warp_reduce(value_t value, int lanes, WW_LOCAL value_t *board) {
#pragma unroll
  for (int distance = 1; distance < lanes; distance *= 2)
    value = combine(value, from_lane(value, own_lane() ^ distance, board));
  return value;
}

// Inclusive.
WW_FUNCTION value_t warp_scan(value_t value, int lanes, WW_LOCAL value_t *board) {
#pragma unroll
  for (int distance = 1; distance < lanes; distance *= 2)
    value = combine(from_earlier(value, distance, lanes, board), value);
  return value;
}

typedef struct { value_t before, total; } Share;  // of the team's earlier warps, and of all

// Given the total of each warp, in each of its lanes.
WW_FUNCTION Share across_warps(value_t total, int width, WW_LOCAL value_t *board) {
  Share share = {identity(), total};
  if (width <= WARP) return share;
  const ww_u32 warp = (ww_u32)ww_thread() / WARP, warps = width / WARP;
  if (own_lane() == 0) board[warp] = total;
  ww_barrier();
  share.total = identity();
  WW_UNROLLED(other, warps) {
    if (other == warp % warps) share.before = share.total;
    share.total = combine(share.total, board[warp / warps * warps + other]);
  }
  ww_barrier();
  return share;
}

// Every thread gets its team's total.
WW_FUNCTION value_t team_reduce(value_t value, int width, WW_LOCAL value_t *board) {
  return across_warps(warp_reduce(value, WW_MIN(width, WARP), board), width, board).total;
}
