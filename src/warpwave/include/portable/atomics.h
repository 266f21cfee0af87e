// 64-bit words in global memory that several blocks use at once.
#pragma once
#include "portable.h"

// The word is whole only once the kernel has ended.
WW_FUNCTION void add_to_count(WW_GLOBAL ww_u64 *count, ww_u32 amount) {
#if defined(__OPENCL_VERSION__)  // where 64-bit atomics are optional
  WW_GLOBAL ww_u32 *halves = (WW_GLOBAL ww_u32 *)count;
  if (ww_atomic_add(halves, amount) + amount < amount) ww_atomic_add(halves + 1, 1u);
#else
  ww_atomic_add(count, (ww_u64)amount);
#endif
}

// These two go past the caches that other blocks do not share, and never tear the word. OpenCL
// 1.2 promises neither, but CPUs keep both.
WW_FUNCTION void publish(WW_GLOBAL ww_u64 *word, ww_u64 value) {
#if defined(__HIP__)
  __atomic_store_n(word, value, __ATOMIC_RELAXED);
#else
  *(WW_GLOBAL volatile ww_u64 *)word = value;
#endif
}

WW_FUNCTION ww_u64 published(WW_GLOBAL ww_u64 *word) {
#if defined(__HIP__)
  return __atomic_load_n(word, __ATOMIC_RELAXED);
#else
  return *(WW_GLOBAL volatile ww_u64 *)word;
#endif
}
