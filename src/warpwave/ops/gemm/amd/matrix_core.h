// AMD's matrix instructions on K-major 16-bit operands: MFMA, or on gfx1100 WMMA.
//
// One step multiplies 16 rows of B by 16 rows of A, over STEP_VECTORS vectors of K. B is the
// instruction's first operand, so a lane ends up with groups of four neighbours in a row of the
// result. K may be taken in any order that both operands share, which lets a lane load whole vectors.
// If GATED, gate rows and up rows alternate in a tile of B, so such a group gives two results.
#pragma once
#include "chiplets.h"

typedef ww_u32 Vector __attribute__((ext_vector_type(4)));  // of 8 elements
constexpr int VECTOR = 8;
#define OF(type, count, value) __builtin_bit_cast(type __attribute__((ext_vector_type(count))), value)
#define BY_INPUT(name) WW_PASTE(name##_, INPUT)

#if defined(__GFX11__)
constexpr int WAVE = 32, STEP_VECTORS = 2, LANE_VECTORS = 2, ACCUM_VECTORS = 2;
#define WMMA_bfloat16(a, b, c) __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(OF(short, 16, a), OF(short, 16, b), c)
#define WMMA_float16(a, b, c) __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(OF(_Float16, 16, a), OF(_Float16, 16, b), c)
#else
constexpr int WAVE = 64, STEP_VECTORS = 4, LANE_VECTORS = 1, ACCUM_VECTORS = 1;
#define WIDE_bfloat16(a, b, c) __builtin_amdgcn_mfma_f32_16x16x32_bf16(OF(__bf16, 8, a), OF(__bf16, 8, b), c, 0, 0, 0)
#define WIDE_float16(a, b, c) __builtin_amdgcn_mfma_f32_16x16x32_f16(OF(_Float16, 8, a), OF(_Float16, 8, b), c, 0, 0, 0)
#define MFMA_bfloat16(a, b, c) __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(OF(short, 4, a), OF(short, 4, b), c, 0, 0, 0)
#define MFMA_float16(a, b, c) __builtin_amdgcn_mfma_f32_16x16x16f16(OF(_Float16, 4, a), OF(_Float16, 4, b), c, 0, 0, 0)
#endif

typedef float Accum __attribute__((ext_vector_type(4 * ACCUM_VECTORS)));
struct Fragment { Vector vectors[LANE_VECTORS]; };

WW_FUNCTION void mma(Accum &accum, Fragment b, Fragment a) {
#if defined(__GFX11__)
  accum = BY_INPUT(WMMA)(b, a, accum);
#elif defined(__gfx950__)
  accum = BY_INPUT(WIDE)(b, a, accum);
#else
  struct Halves { ww_u64 at[2]; };
  const Halves first = __builtin_bit_cast(Halves, b), second = __builtin_bit_cast(Halves, a);
  WW_UNROLLED(half, 2) accum = BY_INPUT(MFMA)(first.at[half], second.at[half], accum);
#endif
}

WW_FUNCTION int own_lane() { return (ww_u32)ww_thread() % WAVE; }
WW_FUNCTION int own_wave() { return __builtin_amdgcn_readfirstlane((ww_u32)ww_thread() / WAVE); }

// What a lane holds of a step's 16 rows and its vectors. WMMA deals its accumulators out to the two
// halves of the wave alternately, so there the rows of B are permuted to match.
WW_FUNCTION int a_row() { return own_lane() % 16; }
WW_FUNCTION int b_row() { return WAVE == 64 ? a_row() : (a_row() & 8) + a_row() % 2 * 4 + a_row() / 2 % 4; }
WW_FUNCTION int first_vector() { return WAVE == 64 ? own_lane() / 16 : 0; }

// Rows as a buffer resource, from which a load at OUTSIDE gives zeros. An address is then one VGPR,
// and moving along K takes only a scalar addition.
typedef __amdgpu_buffer_rsrc_t Rows;
constexpr ww_u32 OUTSIDE = 1u << 31;

WW_FUNCTION void *in_scalars(const input_t *first) {
  const ww_u64 address = (ww_u64)first;
  const ww_u32 low = __builtin_amdgcn_readfirstlane(address), high = __builtin_amdgcn_readfirstlane(address >> 32);
  return (void *)((ww_u64)high << 32 | low);
}

WW_FUNCTION Rows rows_from(void *first, bool has_any = true) {
  constexpr int PLAIN_WORDS = WAVE == 64 ? 0x00020000 : 0x31004000;
  return __builtin_amdgcn_make_buffer_rsrc(first, 0, has_any ? OUTSIDE - 1 : 0, PLAIN_WORDS);
}

WW_FUNCTION ww_u32 offset_of(int row, int rows, ww_i64 row_stride, int vector) {
  return row < rows ? 2 * row * (ww_u32)row_stride + 16 * vector : OUTSIDE;
}

// The same for a row of B's tile, which starts at the result's column `first_n`.
WW_FUNCTION ww_u32 b_offset_of(const Gemm &p, int row, int first_n, int vector) {
  const int columns = WW_MIN(p.N - first_n, OUT_COLUMNS(BLOCK_N));
  if (!GATED) return offset_of(row, columns, p.b_row_stride, vector);
  return offset_of(row % 2 * p.N + row / 2, row % 2 * p.N + columns, p.b_row_stride, vector);
}

WW_FUNCTION Vector load_vector(Rows rows, ww_u32 offset, int k) {
  return __builtin_amdgcn_raw_buffer_load_b128(rows, offset, 2 * k, 0);
}

// One instruction's results, from row m and column n on. With VECTOR_STORES, a group at a time.
WW_FUNCTION void store_accum(const Gemm &p, int m, int n, Accum accum) {
  constexpr int GROUP = OUT_COLUMNS(4);
  struct WW_ALIGNED(GROUP * sizeof(output_t)) OutputVector { output_t at[GROUP]; };
  m += a_row();
  WW_UNROLLED(r, ACCUM_VECTORS) {
    const int first = n + GROUP * (2 * r + own_lane() / 16);
    const auto result = [&](int e) {
      const int at = 4 * r + e * (1 + GATED);
      return output_at(p.epilogue, m, first + e, accum[at], accum[at + GATED]);
    };
    if (!VECTOR_STORES) {
      WW_UNROLLED(e, GROUP)
        if (m < p.M && first + e < p.N) out_row(p, m)[(first + e) * p.epilogue.out_col_stride] = result(e);
    } else if (m < p.M && first < p.N) {
      OutputVector results;
      WW_UNROLLED(e, GROUP) results.at[e] = result(e);
      *(OutputVector *)(out_row(p, m) + first) = results;
    }
  }
}
