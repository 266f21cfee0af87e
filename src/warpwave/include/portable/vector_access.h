// Vectorised loads and stores: VEC_SIZE consecutive elements that one thread moves at once.
#pragma once
#include "portable.h"

// What the plan knows about a vector's elements. `Access` in ops/common/axes.py has the same values.
#define SCATTERED 0
#define ADJACENT 1
#define ALIGNED 2  // to the vector's size, or to 16 bytes

#define VECTOR_TYPE(type) struct WW_ALIGNED(WW_MIN(VEC_SIZE * sizeof(type), 16)) { type at[VEC_SIZE]; }
#define STEP(access, stride) (access == SCATTERED ? stride : 1)

#define LOAD_VECTOR(Type, vector, access, source, stride)                               \
  do {                                                                                  \
    if (access == ALIGNED) vector = *(WW_GLOBAL const Type *)(source);                  \
    else WW_UNROLLED(e_, VEC_SIZE) vector.at[e_] = (source)[e_ * STEP(access, stride)]; \
  } while (0)

#ifdef __CUDA_ARCH__  // where a plain assignment often compiles to one store per element
template <class Type> WW_FUNCTION void store_aligned(Type *target, Type vector) {
  const union { Type vector; uint4 words; } same = {vector};
  const uint4 w = same.words;
  if (sizeof(Type) == 16)
    asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(target), "r"(w.x), "r"(w.y), "r"(w.z), "r"(w.w));
  else if (sizeof(Type) == 8)
    asm volatile("st.global.v2.u32 [%0], {%1, %2};" ::"l"(target), "r"(w.x), "r"(w.y));
  else
    *target = vector;
}
#else
#define store_aligned(target, vector) *(target) = vector
#endif

#define STORE_VECTOR(Type, vector, access, target, stride)                              \
  do {                                                                                  \
    if (access == ALIGNED) store_aligned((WW_GLOBAL Type *)(target), vector);           \
    else WW_UNROLLED(e_, VEC_SIZE) (target)[e_ * STEP(access, stride)] = vector.at[e_]; \
  } while (0)
