// Warp-level and block-level reduce and scan, over a group of consecutive threads whose size is a
// power of two, up to the whole block. Values are combined in a fixed order.
//
// Define THREADS, `value_t`, `identity()` and a commutative `combine(a, b)` first. All threads of a
// block call these functions together, with one `WW_SHARED value_t
// temp_storage[TEMP_STORAGE_SIZE]`.
#pragma once
#include "portable.h"

// OpenCL 1.2 has no warps, so there shuffles go through shared memory and any warp size works.
#ifndef WARP_SIZE
#define WARP_SIZE (32 << IS_WAVE64)
#endif
#if defined(__HIP__) && defined(__GFX9__)
#define IS_WAVE64 1
#else
#define IS_WAVE64 0
#endif
#define WARP WW_MIN(WARP_SIZE, THREADS)

WW_FUNCTION int lane_id() { return (ww_u32)ww_thread() % WARP; }

#if defined(__OPENCL_VERSION__)
#define HAS_SHUFFLES 0
#define TEMP_STORAGE_SIZE THREADS

WW_FUNCTION value_t shuffle_index(value_t value, int lane, WW_LOCAL value_t *temp_storage) {
  if (THREADS == 1) return value;
  temp_storage[ww_thread()] = value;
  ww_barrier();
  value = temp_storage[ww_thread() - lane_id() + (lane & (WARP - 1))];
  ww_barrier();
  return value;
}
#else
#define HAS_SHUFFLES 1
#define TEMP_STORAGE_SIZE (THREADS / WARP)

WW_FUNCTION value_t shuffle_index(value_t value, int lane, value_t *) {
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

// The value of the last lane of this logical warp, which has `lanes` lanes.
WW_FUNCTION value_t shuffle_last(value_t value, int lanes, WW_LOCAL value_t *temp_storage) {
  return lanes == 1 ? value : shuffle_index(value, lane_id() | (lanes - 1), temp_storage);
}

// The value from `distance` lanes below in this logical warp, or else the identity.
WW_FUNCTION value_t shuffle_up(value_t value, int distance, int lanes, WW_LOCAL value_t *temp_storage) {
  if (lanes == 1) return identity();
  value = shuffle_index(value, lane_id() - distance, temp_storage);
  return (lane_id() & (lanes - 1)) >= distance ? value : identity();
}

// Every lane gets the aggregate of its logical warp.
WW_FUNCTION value_t warp_reduce(value_t value, int lanes, WW_LOCAL value_t *temp_storage) {
#pragma unroll
  for (int distance = 1; distance < lanes; distance *= 2)
    value = combine(value, shuffle_index(value, lane_id() ^ distance, temp_storage));
  return value;
}

// An inclusive scan of each logical warp.
WW_FUNCTION value_t warp_scan(value_t value, int lanes, WW_LOCAL value_t *temp_storage) {
#pragma unroll
  for (int distance = 1; distance < lanes; distance *= 2)
    value = combine(shuffle_up(value, distance, lanes, temp_storage), value);
  return value;
}

// `prefix` combines the group's earlier warps, and `aggregate` all of them.
typedef struct { value_t prefix, aggregate; } WarpPrefix;

// The second level of a block reduce or scan. Every lane passes in the aggregate of its warp.
WW_FUNCTION WarpPrefix scan_warp_aggregates(value_t aggregate, int group_size, WW_LOCAL value_t *temp_storage) {
  WarpPrefix result = {identity(), aggregate};
  if (group_size <= WARP) return result;
  const ww_u32 warp = (ww_u32)ww_thread() / WARP, warps = group_size / WARP;
  if (lane_id() == 0) temp_storage[warp] = aggregate;
  ww_barrier();
  result.aggregate = identity();
  WW_UNROLLED(other, warps) {
    if (other == warp % warps) result.prefix = result.aggregate;
    result.aggregate = combine(result.aggregate, temp_storage[warp / warps * warps + other]);
  }
  ww_barrier();
  return result;
}

// Every thread gets the aggregate of its group.
WW_FUNCTION value_t block_reduce(value_t value, int group_size, WW_LOCAL value_t *temp_storage) {
  value = warp_reduce(value, WW_MIN(group_size, WARP), temp_storage);
  return scan_warp_aggregates(value, group_size, temp_storage).aggregate;
}
