// Copies from global to shared memory that pass no register, for NVIDIA's sm_80 and newer.
#pragma once
#include "ptx.h"

// Starts a copy of 8 or 16 BYTES. It reads only the first `valid`, and writes zeros for the rest.
// Only one of 16 can go past L1.
template <int BYTES, bool IS_CACHED = (BYTES < 16)>
WW_FUNCTION void cp_async(ww_u32 destination, const void *source, int valid) {
  if constexpr (!IS_CACHED)
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 ::"r"(destination), "l"(source), "r"(valid) : "memory");
  else
    asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;"
                 ::"r"(destination), "l"(source), "r"(valid), "n"(BYTES) : "memory");
}

WW_FUNCTION void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for all but the newest PENDING groups of this thread's copies.
template <int PENDING> WW_FUNCTION void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}
