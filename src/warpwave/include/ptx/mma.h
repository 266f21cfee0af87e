// The instructions of the mma.sync kernels, for sm_80 and newer. Reads the macro INPUT.
// Every access to memory is volatile, so that none moves ahead of pdl_wait().
#pragma once
#include "ptx.h"

constexpr int WARP = 32;
constexpr int VECTOR = 8;  // input elements in 16 bytes

struct Vector {
  ww_u32 word[4];
};

// accum (16x8) += a (16x16) * b (8x16) transposed. Lane 4g + t holds pairs of adjacent columns:
//   a0, b0: row g, columns 2t     a2, b1: row g, columns 2t + 8     a1, a3: as a0, a2 in row g + 8
//   accum[0], accum[1]: row g, columns 2t and 2t + 1            accum[2], accum[3]: in row g + 8
WW_FUNCTION void mma_sync(float (&accum)[4], ww_u32 a0, ww_u32 a1, ww_u32 a2, ww_u32 a3,
                          ww_u32 b0, ww_u32 b1) {
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." WW_PTX_TYPE(INPUT) "." WW_PTX_TYPE(INPUT)
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+f"(accum[0]), "+f"(accum[1]), "+f"(accum[2]), "+f"(accum[3])
               : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}

// Hides where an address came from, so that the compiler cannot put off computing it.
template <typename T>
WW_FUNCTION T *computed_now(T *global_address) {
  asm volatile("" : "+l"(global_address));
  __builtin_assume(__isGlobal(global_address));
  return global_address;
}

#define LOAD_VECTOR_IF(hints, policy_operand, into, address, wanted, policy)                    \
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %5, 0;"                                          \
               "  @p ld.global" hints ".v4.b32 {%0, %1, %2, %3}, [%4]" policy_operand "; }"     \
               : "+r"(into.word[0]), "+r"(into.word[1]), "+r"(into.word[2]), "+r"(into.word[3]) \
               : "l"(address), "r"((int)wanted), "l"(policy)                                    \
               : "memory")

WW_FUNCTION Vector load_or_zero(const void *address, bool wanted) {
  Vector loaded = {};
  LOAD_VECTOR_IF("", "", loaded, address, wanted, 0ull);
  return loaded;
}

// For data that is read once and in order: it stays out of L1, and L2 fetches 256 bytes at a time.
template <bool EVICTS_FIRST> WW_FUNCTION Vector stream_or_zero(const void *address, bool wanted) {
  Vector loaded = {};
  if constexpr (EVICTS_FIRST)
    LOAD_VECTOR_IF(".L1::no_allocate.L2::cache_hint.L2::256B", ", %6", loaded, address, wanted, evict_first_policy());
  else LOAD_VECTOR_IF(".L1::no_allocate.L2::256B", "", loaded, address, wanted, 0ull);
  return loaded;
}

// A whole warp calls this with the same arguments, both multiples of 16.
WW_FUNCTION void prefetch_span_to_l2(const void *start, int bytes) {
#if __CUDA_ARCH__ >= 900
  if (threadIdx.x % WARP == 0) bulk_prefetch_to_l2(start, bytes);
#else
  constexpr int LINE = 128;
#pragma unroll 1
  for (int at = threadIdx.x % WARP * LINE; at < bytes; at += WARP * LINE)
    prefetch_to_l2((const char *)start + at);
#endif
}

// Four 8x8 matrices from shared memory. Lane 8i + r gives the address of row r of matrix i, and
// lane 4g + t receives in word i row g, columns 2t and 2t + 1, of that matrix or of its transpose.
template <bool TRANSPOSES = false> WW_FUNCTION Vector ldmatrix_x4(ww_u32 row_address) {
#define LDMATRIX_X4(form)                                                                          \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];"          \
               : "=r"(loaded.word[0]), "=r"(loaded.word[1]), "=r"(loaded.word[2]), "=r"(loaded.word[3]) \
               : "r"(row_address) : "memory")
  Vector loaded;
  if constexpr (TRANSPOSES) LDMATRIX_X4(".trans");
  else LDMATRIX_X4("");
  return loaded;
}

// A float, or an integer of up to 2 bytes, which the compiler must load here and not where it is used.
template <class T> WW_FUNCTION T load_now(const T *address) {
  ww_u32 word;
  if constexpr (sizeof(T) == 1) asm volatile("ld.global.u8 %0, [%1];" : "=r"(word) : "l"(address) : "memory");
  else if constexpr (sizeof(T) == 2) asm volatile("ld.global.u16 %0, [%1];" : "=r"(word) : "l"(address) : "memory");
  else asm volatile("ld.global.u32 %0, [%1];" : "=r"(word) : "l"(address) : "memory");
  return sizeof(T) == 4 ? (T)ww_float(word) : (T)word;
}
