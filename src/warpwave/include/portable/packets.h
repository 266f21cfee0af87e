// Consecutive elements that one thread moves at once. Reads the macro PACKET, their count.
#pragma once
#include "portable.h"

// What a plan knows of the elements of a packet. `Access` in ops/axes.py has the same values.
#define SCATTERED 0
#define ADJACENT 1
#define ALIGNED 2  // to the packet's size, or to 16 bytes

#define PACKET_OF(type) struct WW_ALIGNED(WW_MIN(PACKET * sizeof(type), 16)) { type at[PACKET]; }
#define STEP(access, stride) (access == SCATTERED ? stride : 1)

#define LOAD_PACKET(Type, packet, access, source, stride)                  \
  do {                                                                     \
    if (access == ALIGNED) packet = *(WW_GLOBAL const Type *)(source);     \
    else WW_UNROLLED(e_, PACKET) packet.at[e_] = (source)[e_ * STEP(access, stride)]; \
  } while (0)

#ifdef __CUDA_ARCH__  // where a plain assignment often becomes one store for each element
template <class Type> WW_FUNCTION void store_whole(Type *target, Type packet) {
  const union { Type packet; uint4 words; } same = {packet};
  const uint4 w = same.words;
  if (sizeof(Type) == 16)
    asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(target), "r"(w.x), "r"(w.y), "r"(w.z), "r"(w.w));
  else if (sizeof(Type) == 8)
    asm volatile("st.global.v2.u32 [%0], {%1, %2};" ::"l"(target), "r"(w.x), "r"(w.y));
  else
    *target = packet;
}
#else
#define store_whole(target, packet) *(target) = packet
#endif

#define STORE_PACKET(Type, packet, access, target, stride)                 \
  do {                                                                     \
    if (access == ALIGNED) store_whole((WW_GLOBAL Type *)(target), packet); \
    else WW_UNROLLED(e_, PACKET) (target)[e_ * STEP(access, stride)] = packet.at[e_]; \
  } while (0)
