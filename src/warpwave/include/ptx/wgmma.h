// Hopper's warpgroup MMA: accum (64 x N) += A (64 x 16) * B (N x 16) transposed.
//
// Both operands lie in shared memory as TMA leaves them: rows of 128 bytes, swizzled. A warp holds
// 16 rows of the accumulators. Of every 8 columns, a lane holds columns 2 * (lane % 4) and the next,
// first in row lane / 4 and then 8 rows further down.
#pragma once
#include "ptx.h"

// The instruction names every register. Each line adds 8 columns: their index and operand numbers.
#define WGMMA_GROUPS_8(FIRST, NEXT) FIRST(0, 3, 4, 5, 6)
#define WGMMA_GROUPS_16(F, N) WGMMA_GROUPS_8(F, N) N(1, 7, 8, 9, 10)
#define WGMMA_GROUPS_24(F, N) WGMMA_GROUPS_16(F, N) N(2, 11, 12, 13, 14)
#define WGMMA_GROUPS_32(F, N) WGMMA_GROUPS_24(F, N) N(3, 15, 16, 17, 18)
#define WGMMA_GROUPS_40(F, N) WGMMA_GROUPS_32(F, N) N(4, 19, 20, 21, 22)
#define WGMMA_GROUPS_48(F, N) WGMMA_GROUPS_40(F, N) N(5, 23, 24, 25, 26)
#define WGMMA_GROUPS_56(F, N) WGMMA_GROUPS_48(F, N) N(6, 27, 28, 29, 30)
#define WGMMA_GROUPS_64(F, N) WGMMA_GROUPS_56(F, N) N(7, 31, 32, 33, 34)
#define WGMMA_GROUPS_72(F, N) WGMMA_GROUPS_64(F, N) N(8, 35, 36, 37, 38)
#define WGMMA_GROUPS_80(F, N) WGMMA_GROUPS_72(F, N) N(9, 39, 40, 41, 42)
#define WGMMA_GROUPS_88(F, N) WGMMA_GROUPS_80(F, N) N(10, 43, 44, 45, 46)
#define WGMMA_GROUPS_96(F, N) WGMMA_GROUPS_88(F, N) N(11, 47, 48, 49, 50)
#define WGMMA_GROUPS_104(F, N) WGMMA_GROUPS_96(F, N) N(12, 51, 52, 53, 54)
#define WGMMA_GROUPS_112(F, N) WGMMA_GROUPS_104(F, N) N(13, 55, 56, 57, 58)
#define WGMMA_GROUPS_120(F, N) WGMMA_GROUPS_112(F, N) N(14, 59, 60, 61, 62)
#define WGMMA_GROUPS_128(F, N) WGMMA_GROUPS_120(F, N) N(15, 63, 64, 65, 66)
#define WGMMA_GROUPS_136(F, N) WGMMA_GROUPS_128(F, N) N(16, 67, 68, 69, 70)
#define WGMMA_GROUPS_144(F, N) WGMMA_GROUPS_136(F, N) N(17, 71, 72, 73, 74)
#define WGMMA_GROUPS_152(F, N) WGMMA_GROUPS_144(F, N) N(18, 75, 76, 77, 78)
#define WGMMA_GROUPS_160(F, N) WGMMA_GROUPS_152(F, N) N(19, 79, 80, 81, 82)
#define WGMMA_GROUPS_168(F, N) WGMMA_GROUPS_160(F, N) N(20, 83, 84, 85, 86)
#define WGMMA_GROUPS_176(F, N) WGMMA_GROUPS_168(F, N) N(21, 87, 88, 89, 90)
#define WGMMA_GROUPS_184(F, N) WGMMA_GROUPS_176(F, N) N(22, 91, 92, 93, 94)
#define WGMMA_GROUPS_192(F, N) WGMMA_GROUPS_184(F, N) N(23, 95, 96, 97, 98)
#define WGMMA_GROUPS_200(F, N) WGMMA_GROUPS_192(F, N) N(24, 99, 100, 101, 102)
#define WGMMA_GROUPS_208(F, N) WGMMA_GROUPS_200(F, N) N(25, 103, 104, 105, 106)
#define WGMMA_GROUPS_216(F, N) WGMMA_GROUPS_208(F, N) N(26, 107, 108, 109, 110)
#define WGMMA_GROUPS_224(F, N) WGMMA_GROUPS_216(F, N) N(27, 111, 112, 113, 114)
#define WGMMA_GROUPS_232(F, N) WGMMA_GROUPS_224(F, N) N(28, 115, 116, 117, 118)
#define WGMMA_GROUPS_240(F, N) WGMMA_GROUPS_232(F, N) N(29, 119, 120, 121, 122)
#define WGMMA_GROUPS_248(F, N) WGMMA_GROUPS_240(F, N) N(30, 123, 124, 125, 126)
#define WGMMA_GROUPS_256(F, N) WGMMA_GROUPS_248(F, N) N(31, 127, 128, 129, 130)

#define WGMMA_FIRST_TEXT(group, a, b, c, d) "%" #a ",%" #b ",%" #c ",%" #d
#define WGMMA_NEXT_TEXT(group, a, b, c, d) "," WGMMA_FIRST_TEXT(group, a, b, c, d)
#define WGMMA_OPERANDS(group, a, b, c, d) \
  , "+f"(accum[group][0]), "+f"(accum[group][1]), "+f"(accum[group][2]), "+f"(accum[group][3])

enum class MmaType { bfloat16, float16 };

// `Wgmma<type, n>::mma<trans_a, trans_b>(accum, desc_a, desc_b, add)`. Without `add` the accumulators
// are overwritten. A transposed operand is M-major or N-major.
template <MmaType TYPE, int N> struct Wgmma;

// The descriptors are declared as outputs only so that they come first, whatever the count of
// accumulators. 0x40000040 is the upper half of both: 128-byte swizzle, and 1024 bytes to every 8 rows.
#define DEFINE_WGMMA_OF_TYPE(type, n, trans_a, trans_b)                                          \
  template <> struct Wgmma<MmaType::type, n> {                                                   \
    template <int TRANS_A, int TRANS_B>                                                          \
    WW_FUNCTION void mma(float (&accum)[n / 8][4], ww_u32 desc_a, ww_u32 desc_b, int add) {      \
      asm volatile("{.reg .pred add; .reg .b64 a, b; setp.ne.b32 add, %2, 0;\n"                  \
                   "mov.b64 a, {%0, 0x40000040}; mov.b64 b, {%1, 0x40000040};\n"                 \
                   "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32."                             \
                   WW_PTX_TYPE(type) "." WW_PTX_TYPE(type) " {"                                  \
                   WGMMA_GROUPS_##n(WGMMA_FIRST_TEXT, WGMMA_NEXT_TEXT)                           \
                   "}, a, b, add, 1, 1, %" #trans_a ", %" #trans_b ";}"                          \
                   : "+r"(desc_a), "+r"(desc_b), "+r"(add)                                       \
                     WGMMA_GROUPS_##n(WGMMA_OPERANDS, WGMMA_OPERANDS)                            \
                   : "n"(TRANS_A), "n"(TRANS_B));                                                \
    }                                                                                            \
  };
// N, and the numbers of the two operands that follow its accumulators.
#define WGMMA_SIZES(EACH) \
  EACH(8, 7, 8) EACH(16, 11, 12) EACH(24, 15, 16) EACH(32, 19, 20) EACH(40, 23, 24) \
  EACH(48, 27, 28) EACH(56, 31, 32) EACH(64, 35, 36) EACH(72, 39, 40) EACH(80, 43, 44) \
  EACH(88, 47, 48) EACH(96, 51, 52) EACH(104, 55, 56) EACH(112, 59, 60) EACH(120, 63, 64) \
  EACH(128, 67, 68) EACH(136, 71, 72) EACH(144, 75, 76) EACH(152, 79, 80) EACH(160, 83, 84) \
  EACH(168, 87, 88) EACH(176, 91, 92) EACH(184, 95, 96) EACH(192, 99, 100) EACH(200, 103, 104) \
  EACH(208, 107, 108) EACH(216, 111, 112) EACH(224, 115, 116) EACH(232, 119, 120) EACH(240, 123, 124) \
  EACH(248, 127, 128) EACH(256, 131, 132)
#define DEFINE_WGMMA(n, trans_a, trans_b) \
  DEFINE_WGMMA_OF_TYPE(bfloat16, n, trans_a, trans_b) DEFINE_WGMMA_OF_TYPE(float16, n, trans_a, trans_b)
WGMMA_SIZES(DEFINE_WGMMA)

// An MN-major operand comes in boxes of 64 rows by 64 k, in which each k takes 128 bytes.
constexpr int BOX_ROWS = 64, BOX_BYTES = 64 * 128;

// The lower half of the descriptor of an operand at this shared address.
WW_FUNCTION ww_u32 wgmma_descriptor(ww_u32 address, bool is_mn_major) {
  return ((is_mn_major ? BOX_BYTES / 16 : 1) << 16) | (address % (1 << 18) / 16);
}

// What to add to that for the next 16 k.
WW_FUNCTION ww_u32 wgmma_k_step(bool is_mn_major) { return is_mn_major ? 128 : 2; }

WW_FUNCTION void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
WW_FUNCTION void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
WW_FUNCTION void wgmma_wait_for_all_but_last() {
  asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
}

// Stops the compiler from moving a use of the accumulators across this point.
template <int GROUPS> WW_FUNCTION void wgmma_fence_operand(float (&accum)[GROUPS][4]) {
#pragma unroll
  for (int i = 0; i < 4 * GROUPS; ++i) asm volatile("" : "+f"(accum[i / 4][i % 4])::"memory");
}

template <int GROUPS> WW_FUNCTION void wgmma_fence_operand(int (&accum)[GROUPS][4]) {
#pragma unroll
  for (int i = 0; i < 4 * GROUPS; ++i) asm volatile("" : "+r"(accum[i / 4][i % 4])::"memory");
}

template <class T, int GROUPS> WW_FUNCTION void wgmma_wait(T (&accum)[GROUPS][4]) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  wgmma_fence_operand(accum);
}
