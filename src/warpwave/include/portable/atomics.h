// Atomics on 64-bit words in global memory.
#pragma once
#include "portable.h"

// Under OpenCL the halves are added separately, so the word is valid only after the kernel has
// ended.
WW_FUNCTION void atomic_add_u64(WW_GLOBAL ww_u64 *count, ww_u32 amount) {
#if defined(__OPENCL_VERSION__)  // where 64-bit atomics are optional
  WW_GLOBAL ww_u32 *halves = (WW_GLOBAL ww_u32 *)count;
  if (ww_atomic_add(halves, amount) + amount < amount) ww_atomic_add(halves + 1, 1u);
#else
  ww_atomic_add(count, (ww_u64)amount);
#endif
}

// These two bypass the caches that blocks do not share, and never tear the word. OpenCL 1.2
// guarantees neither, but CPUs provide both.
WW_FUNCTION void store_relaxed(WW_GLOBAL ww_u64 *word, ww_u64 value) {
#if defined(__HIP__)
  __atomic_store_n(word, value, __ATOMIC_RELAXED);
#else
  *(WW_GLOBAL volatile ww_u64 *)word = value;
#endif
}

WW_FUNCTION ww_u64 load_relaxed(WW_GLOBAL ww_u64 *word) {
#if defined(__HIP__)
  return __atomic_load_n(word, __ATOMIC_RELAXED);
#else
  return *(WW_GLOBAL volatile ww_u64 *)word;
#endif
}
