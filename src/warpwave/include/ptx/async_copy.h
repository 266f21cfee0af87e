// Copies from global to shared memory that pass no register, for NVIDIA's sm_80 and newer.
#pragma once
#include "ptx.h"

// Starts a copy of 4, 8 or 16 BYTES. It reads only the first `valid`, and writes zeros for the rest.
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

// A copy of 4, 8 or 16 BYTES that is all or nothing, which takes fewer instructions.
template <int BYTES> WW_FUNCTION void cp_async_or_zero(ww_u32 destination, const void *source, bool wanted) {
#define CP_ASYNC_OR_ZERO(cache)                                                                     \
  asm volatile("{.reg .pred skip; setp.eq.b32 skip, %2, 0;"                                         \
               " cp.async." cache ".shared.global.L2::128B [%0], [%1], %3, skip;}"                  \
               ::"r"(destination), "l"(source), "r"((int)wanted), "n"(BYTES) : "memory")
  if constexpr (BYTES == 16) CP_ASYNC_OR_ZERO("cg");
  else CP_ASYNC_OR_ZERO("ca");
}

// This thread arrives on the mbarrier once the copies that it has started are complete.
WW_FUNCTION void cp_async_arrive(ww_u32 barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(barrier) : "memory");
}

// The mbarrier's phase also waits for those copies, but this thread has still to arrive.
WW_FUNCTION void cp_async_hold(ww_u32 barrier) {
  asm volatile("cp.async.mbarrier.arrive.shared.b64 [%0];" ::"r"(barrier) : "memory");
}

WW_FUNCTION void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for all but the newest PENDING groups of this thread's copies.
template <int PENDING> WW_FUNCTION void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}
