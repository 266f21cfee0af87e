// Quantised operands in NVIDIA's registers: the 8-bit forms of mma.sync, and the conversion of
// weights to pairs of the type INPUT. With BLOCKWISE a scale changes along K, so that conversion
// applies it, unless the kernel SCALES_SUMS of each block. Otherwise the pairs are exact.
#pragma once
#include "../quantized/operands.h"
#include "ptx/mma.h"

constexpr bool IS_WEIGHT_ONLY = A_FORMAT == UNQUANTIZED;
#if SCALES_SUMS
constexpr bool SCALES_WEIGHTS = false;
#else
constexpr bool SCALES_WEIGHTS = IS_WEIGHT_ONLY && BLOCKWISE;
#endif
constexpr int B_BITS = FORMAT_BITS(B_FORMAT);
constexpr int PROMOTION_K = 128;  // the columns that tensor cores add up in their own, narrower way

// The scale or zero point of column k, in one instruction where BLOCK is a power of two. BLOCK is the
// macro A_BLOCK or B_BLOCK: the columns that share it, or 0 for all.
template <int BLOCK, class T> WW_FUNCTION const T *scale_of_column(const T *row, const GridLayout &grid, ww_u32 k) {
  if constexpr (BLOCK > 0)
    asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(row) : "r"(k / BLOCK), "r"((int)grid.col_stride * (int)sizeof(T)));
  return row;
}

#define IS_bfloat16_bfloat16 1
#define IS_float16_float16 1
#define IS_bfloat16_e8m0 1
#define HOLDS(type, other) WW_PASTE(WW_PASTE(IS_, type), WW_PASTE(_, other))
#if HOLDS(INPUT, bfloat16)
constexpr bool IS_BFLOAT16 = true;
#else
constexpr bool IS_BFLOAT16 = false;
#endif
// Where INPUT holds every scale exactly, a pair is scaled by one instruction.
#if HOLDS(INPUT, B_SCALE)
constexpr bool SCALES_PAIRS = SCALES_WEIGHTS && B_BITS == 4;
#else
constexpr bool SCALES_PAIRS = false;
#endif

constexpr ww_u32 BOTH = 0x00010001, MINUS_ZEROS = 0x8000 * BOTH;
// Of INPUT: 1, the power of two whose last bit is worth 1, and the one that undoes e2m1's lower bias.
constexpr ww_u32 ONES = (IS_BFLOAT16 ? 0x3f80 : 0x3c00) * BOTH, INTEGER_BASES = (IS_BFLOAT16 ? 0x4300 : 0x6400) * BOTH;
constexpr ww_u32 E2M1_BIASES = (IS_BFLOAT16 ? 0x7e80 : 0x7400) * BOTH;

template <bool BFLOAT16> WW_FUNCTION ww_u32 pair_fma(ww_u32 a, ww_u32 b, ww_u32 c) {
  if constexpr (BFLOAT16) asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  else asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}

// (bits & mask) | others, which the compiler makes two instructions of if both are constants.
WW_FUNCTION ww_u32 masked_or(ww_u32 bits, ww_u32 mask, ww_u32 others) {
  asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(bits) : "r"(mask), "r"(others));
  return bits;
}

// The two lowest bytes, as a pair of float16.
WW_FUNCTION ww_u32 float16_pair(ww_u32 bytes) {
  if (B_FORMAT == INT8)  // 1024 + 128 + value, less 1152
    return pair_fma<false>(__byte_perm(bytes ^ 0x8080, 0x64, 0x4140), 0x3c00 * BOTH, 0xe480 * BOTH);
#if __CUDA_ARCH__ >= 890
  ww_u32 pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"((ww_u16)bytes));
  return pair;
#else
  const ww_u32 high = __byte_perm(bytes, 0, 0x1404), sizes = high >> 1 & 0x3f80 * BOTH;
  const ww_u32 nans = (sizes + 0x80 * BOTH) & 0x4000 * BOTH;  // only 0x7f carries that far
  return pair_fma<false>(masked_or(high, MINUS_ZEROS, sizes | nans), 0x5c00 * BOTH, MINUS_ZEROS);  // times 256
#endif
}

// One block's scale and zero point, as the conversion takes them.
struct WeightScale {
  ww_u32 scale;    // a pair with SCALES_PAIRS, else a float
  ww_u32 offsets;  // for int4, what takes a pair from INTEGER_BASES + value to value - zero point

  WW_FUNCTION ww_u32 word_of(b_scale_t stored) {
    const float scale = WW_WIDEN(B_SCALE, stored);
    if (!SCALES_PAIRS) return ww_bits(scale);
    return sizeof(stored) == 2 ? (ww_u32)stored * BOTH : WW_PACK(INPUT, scale, scale);
  }
  WW_FUNCTION ww_u32 offsets_of(ww_u32 zero_point) { return (INTEGER_BASES | MINUS_ZEROS) + zero_point * BOTH; }

  // Nibbles j and j + 4 of a word.
  __device__ ww_u32 nibbles(ww_u32 word, int j) const {
    word >>= 4 * j;
    if (B_FORMAT == INT4)
      return scaled<IS_BFLOAT16>(pair_fma<IS_BFLOAT16>(masked_or(word, 15 * BOTH, INTEGER_BASES), ONES, offsets));
    const ww_u32 tiny = masked_or(word << 12, MINUS_ZEROS, (word & 7 * BOTH) << (IS_BFLOAT16 ? 6 : 9));
    return scaled<IS_BFLOAT16>(pair_fma<IS_BFLOAT16>(tiny, E2M1_BIASES, MINUS_ZEROS));
  }

  __device__ ww_u32 bytes(ww_u32 lowest_two) const { return scaled<false>(float16_pair(lowest_two)); }

 private:
  template <bool FROM_BFLOAT16> __device__ ww_u32 scaled(ww_u32 pair) const {
    if (!SCALES_WEIGHTS && FROM_BFLOAT16 == IS_BFLOAT16) return pair;
    if (SCALES_PAIRS) return pair_fma<IS_BFLOAT16>(pair, scale, MINUS_ZEROS);
    const float factor = SCALES_WEIGHTS ? ww_float(scale) : 1;
    const float low = FROM_BFLOAT16 ? ww_float(pair << 16) : ww_widen_float16(pair);
    const float high = FROM_BFLOAT16 ? ww_float(pair & 0xffff0000) : ww_widen_float16(pair >> 16);
    return WW_PACK(INPUT, low * factor, high * factor);
  }
};

// What the tensor cores add 8-bit products up in.
#if B_FORMAT == INT8
typedef int product_t;
#else
typedef float product_t;
#endif

#define MMA_SYNC(shape_and_types, kind, a0, a1, a2, a3, b0, b1)                                                \
  asm volatile("mma.sync.aligned." shape_and_types " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : kind(accum[0]), kind(accum[1]), kind(accum[2]), kind(accum[3])                                \
               : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1))

// As mma_sync, with four elements in each word.
WW_FUNCTION void mma_sync_8bit(product_t (&accum)[4], ww_u32 a0, ww_u32 a1, ww_u32 a2, ww_u32 a3, ww_u32 b0, ww_u32 b1) {
#if B_FORMAT == INT8
  MMA_SYNC("m16n8k32.row.col.s32.s8.s8.s32", "+r", a0, a1, a2, a3, b0, b1);
#elif __CUDA_ARCH__ == 890 || __CUDA_ARCH__ >= 1200
  MMA_SYNC("m16n8k32.row.col.f32.e4m3.e4m3.f32", "+f", a0, a1, a2, a3, b0, b1);
#else  // the others lack that instruction, or their assemblers expand it like this
  WW_UNROLLED(half, 2) {
    const auto pair = [&](ww_u32 word) { return float16_pair(word >> 16 * half); };
    MMA_SYNC("m16n8k16.row.col.f32.f16.f16.f32", "+f", pair(a0), pair(a1), pair(a2), pair(a3), pair(b0), pair(b1));
  }
#endif
}
