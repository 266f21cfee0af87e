// PTX that kernels for NVIDIA's sm_80 and newer share.
#pragma once
#include "portable/numbers.h"

#define WW_PTX_TYPE_bfloat16 "bf16"
#define WW_PTX_TYPE_float16 "f16"
#define WW_PTX_TYPE(name) WW_PASTE(WW_PTX_TYPE_, name)

WW_FUNCTION ww_u32 shared_address(const void *pointer) {
  return (ww_u32)__cvta_generic_to_shared(pointer);
}

// Two floats as one word of two 16-bit floats, `low` at the lower address.
WW_FUNCTION ww_u32 pack_bfloat16(float low, float high) {
  ww_u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
WW_FUNCTION ww_u32 pack_float16(float low, float high) {
  ww_u32 pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
#define WW_PACK(name, low, high) WW_PASTE(pack_, name)(low, high)

WW_FUNCTION void prefetch_to_l2(const void *address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// From sm_90 on. The address and the count are multiples of 16.
WW_FUNCTION void bulk_prefetch_to_l2(const void *address, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address), "r"(bytes));
}
