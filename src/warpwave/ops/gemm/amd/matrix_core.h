// AMD's matrix instructions on K-major operands of 16 or 8 bits: MFMA, or on RDNA WMMA.
//
// One step multiplies 16 rows of B by 16 rows of A, over STEP_VECTORS vectors of K. B is the
// instruction's first operand, so a lane ends up with groups of four neighbours in a row of the
// result. K may be taken in any order that both operands share, which lets a lane load whole vectors.
// If GATED, gate rows and up rows alternate in a tile of B, so such a group gives two results.
#pragma once
#ifndef B_FORMAT  // neither operand is quantised
#define A_BLOCK 0
#define B_BLOCK 0
#define SCALING 0
#define SHARED_B_SCALE 0
#endif
#include "chiplets.h"
#include "../quantized/operands.h"

#define METHOD __attribute__((device, always_inline))
#define VECTOR_OF(type, count) type __attribute__((ext_vector_type(count)))
#define OF(type, count, value) __builtin_bit_cast(VECTOR_OF(type, count), value)
#define BY_INPUT(name) WW_PASTE(name##_, INPUT)

typedef VECTOR_OF(ww_u32, 4) Vector;
constexpr int A_BITS = FORMAT_BITS(A_FORMAT), B_BITS = FORMAT_BITS(B_FORMAT), EXPANSION = A_BITS / B_BITS;
constexpr int A_VECTOR = 128 / A_BITS, B_VECTOR = 128 / B_BITS;  // the columns in a vector

// A lane has LANE_VECTORS vectors of B in a step, VECTOR_STRIDE apart. A WIDE instruction takes
// one of them, and a HALF one 64 bits.
#if defined(__GFX11__)
constexpr int WAVE = 32, LANE_VECTORS = 2, VECTOR_STRIDE = 1, ACCUM_VECTORS = 2;
#define WMMA_bfloat16(a, b, c) __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(OF(short, 16, a), OF(short, 16, b), c)
#define WMMA_float16(a, b, c) __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(OF(_Float16, 16, a), OF(_Float16, 16, b), c)
#define WMMA_fp8(a, b, c) WMMA_float16(fp8_as_float16(a), fp8_as_float16(b), c)
#define WMMA_int8(a, b, c) __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32(true, OF(int, 4, a), true, OF(int, 4, b), c, false)
#elif defined(__GFX12__)
constexpr int WAVE = 32, LANE_VECTORS = B_BITS == 8 ? 2 : 1, VECTOR_STRIDE = 2, ACCUM_VECTORS = 2;
#define WIDE_bfloat16(a, b, c) __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12(OF(short, 8, a), OF(short, 8, b), c)
#define WIDE_float16(a, b, c) __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(OF(_Float16, 8, a), OF(_Float16, 8, b), c)
#define HALF_int8(a, b, c) __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32_gfx12(true, OF(int, 2, a), true, OF(int, 2, b), c, false)
#define HALF_fp8(a, b, c) __builtin_amdgcn_wmma_f32_16x16x16_fp8_fp8_w32_gfx12(OF(int, 2, a), OF(int, 2, b), c)
#else
// A quantised step has 128 columns, as a block of scales and gfx950's widest instruction do.
constexpr int WAVE = 64, LANE_VECTORS = B_BITS == 8 ? 2 : 1, VECTOR_STRIDE = 4, ACCUM_VECTORS = 1;
#define WIDE_bfloat16(a, b, c) __builtin_amdgcn_mfma_f32_16x16x32_bf16(OF(__bf16, 8, a), OF(__bf16, 8, b), c, 0, 0, 0)
#define WIDE_float16(a, b, c) __builtin_amdgcn_mfma_f32_16x16x32_f16(OF(_Float16, 8, a), OF(_Float16, 8, b), c, 0, 0, 0)
#define WIDE_int8(a, b, c) __builtin_amdgcn_mfma_i32_16x16x64_i8(OF(int, 4, a), OF(int, 4, b), c, 0, 0, 0)
// With scales of zero, this is the instruction that has none.
#define WIDEST_fp8(a, b, c) __builtin_amdgcn_mfma_scale_f32_16x16x128_f8f6f4(OF(int, 8, a), OF(int, 8, b), c, 0, 0, 0, 0, 0, 0)
#define HALF_bfloat16(a, b, c) __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(OF(short, 4, a), OF(short, 4, b), c, 0, 0, 0)
#define HALF_float16(a, b, c) __builtin_amdgcn_mfma_f32_16x16x16f16(OF(_Float16, 4, a), OF(_Float16, 4, b), c, 0, 0, 0)
#if defined(__gfx90a__)
#define HALF_int8(a, b, c) \
  __builtin_amdgcn_mfma_i32_16x16x16i8(a >> 32, b >> 32, __builtin_amdgcn_mfma_i32_16x16x16i8(a, b, c, 0, 0, 0), 0, 0, 0)
#define HALF_fp8(a, b, c) HALF_float16(fp8_as_float16(a >> 32), fp8_as_float16(b >> 32), HALF_float16(fp8_as_float16(a), fp8_as_float16(b), c))
#else
#define HALF_int8(a, b, c) __builtin_amdgcn_mfma_i32_16x16x32_i8(a, b, c, 0, 0, 0)
#define HALF_fp8(a, b, c) __builtin_amdgcn_mfma_f32_16x16x32_fp8_fp8(a, b, c, 0, 0, 0)
#endif
#endif
constexpr int STEP_VECTORS = LANE_VECTORS * VECTOR_STRIDE, STEP_K = STEP_VECTORS * B_VECTOR;

typedef VECTOR_OF(float, 4 * ACCUM_VECTORS) Accum;
struct Fragment { Vector vectors[LANE_VECTORS]; };

// The instruction multiplies elements of A's type, and adds them to a Sum.
#if A_FORMAT == INT8
#define BY_ELEMENT(name) name##_int8
typedef VECTOR_OF(int, 4 * ACCUM_VECTORS) Sum;
#elif A_FORMAT == FP8
#define BY_ELEMENT(name) name##_fp8
typedef Accum Sum;
#else
#define BY_ELEMENT BY_INPUT
typedef Accum Sum;
#endif

#if defined(__GFX11__) || defined(__gfx90a__)
#define LACKS_FP8 1

// These two take the two bytes in that half of a word.
WW_FUNCTION ww_u32 in_upper_bytes(ww_u32 word, int half) { return __builtin_amdgcn_perm(0, word, half ? 0x030c020c : 0x010c000c); }

// The exponent gets a leading zero, which the carry out of a NaN sets.
typedef VECTOR_OF(_Float16, 2) HalfPair;
WW_FUNCTION HalfPair fp8_as_halves(ww_u32 word, int half) {
  const ww_u32 halves = __builtin_bit_cast(ww_u32, OF(short, 2, in_upper_bytes(word, half)) >> 1) & 0xbfffbfff;
  return OF(_Float16, 2, halves | ((halves + 0x00800080) & 0x40004000)) * (_Float16)256;  // the biases differ by 8
}

WW_FUNCTION VECTOR_OF(_Float16, 4) fp8_as_float16(ww_u32 word) {
  return __builtin_shufflevector(fp8_as_halves(word, 0), fp8_as_halves(word, 1), 0, 1, 2, 3);
}

WW_FUNCTION Fragment fp8_as_float16(Vector codes) {
  Fragment wide;
  WW_UNROLLED(at, 8) wide.vectors[at / 4][at % 4] = __builtin_bit_cast(ww_u32, fp8_as_halves(codes[at / 2], at % 2));
  return wide;
}
#endif

WW_FUNCTION void native_mma(Sum &sum, Fragment b, Fragment a) {
#if defined(__GFX11__) && A_FORMAT == UNQUANTIZED
  sum = BY_ELEMENT(WMMA)(b, a, sum);
#elif defined(__GFX11__)
  WW_UNROLLED(v, LANE_VECTORS) sum = BY_ELEMENT(WMMA)(b.vectors[v], a.vectors[v], sum);
#elif defined(__gfx950__) && A_FORMAT == FP8
  sum = WIDEST_fp8(b, a, sum);
#elif defined(__gfx950__) || (defined(__GFX12__) && A_FORMAT == UNQUANTIZED)
  WW_UNROLLED(v, LANE_VECTORS) sum = BY_ELEMENT(WIDE)(b.vectors[v], a.vectors[v], sum);
#else
  struct Halves { ww_u64 at[2 * LANE_VECTORS]; };
  const Halves first = __builtin_bit_cast(Halves, b), second = __builtin_bit_cast(Halves, a);
  WW_UNROLLED(half, 2 * LANE_VECTORS) sum = BY_ELEMENT(HALF)(first.at[half], second.at[half], sum);
#endif
}

WW_FUNCTION int own_lane() { return (ww_u32)ww_thread() % WAVE; }
WW_FUNCTION int own_wave() { return __builtin_amdgcn_readfirstlane((ww_u32)ww_thread() / WAVE); }

// What a lane holds of a step's 16 rows and its vectors. RDNA 3 deals its accumulators out to the two
// halves of the wave alternately, so there the rows of B are permuted to match.
constexpr bool IS_RDNA3 = VECTOR_STRIDE == 1;
WW_FUNCTION int a_row() { return own_lane() % 16; }
WW_FUNCTION int b_row() { return IS_RDNA3 ? (a_row() & 8) + a_row() % 2 * 4 + a_row() / 2 % 4 : a_row(); }
WW_FUNCTION int first_vector() { return IS_RDNA3 ? 0 : own_lane() / 16; }
// Which four of a step's 16 rows of B the r-th four of a lane's accumulators belong to.
WW_FUNCTION int own_group(int r) { return IS_RDNA3 ? 2 * r + own_lane() / 16 : own_lane() / 16 * ACCUM_VECTORS + r; }

template <int BITS> WW_FUNCTION int bytes_of(int columns) { return BITS == 4 ? columns >> 1 : columns * (BITS / 8); }

// A job's operands, which with split-K start at the column `first_k`.
struct Part {
  const a_t *a;
  const b_t *b;
  Grouping groups;
  Scales scales;
  int first_k, last_k, first_b_row;

  // Of the whole operands. One past their end is the last, so that it has a scale.
  METHOD int column(int k) const { return WW_MIN(first_k + k, last_k); }
};

// Declares this block's Tile. In a grouped GEMM, an idle block returns here.
#if GROUPED
#define OPEN_TILE(tile)                                                                                   \
  OPEN_GROUPS(groups);                                                                                    \
  Tile tile = {};                                                                                         \
  const ww_u32 block = block_in_runs(groups.layout.row_tiles * WW_CEIL_DIV(shape.N, OUT_COLUMNS(BLOCK_N))); \
  ENTER_GROUP(groups, block, shape.N, OUT_COLUMNS(BLOCK_N), tile.m, tile.n, shape.M)
#else
#define OPEN_TILE(tile)                                                    \
  OPEN_GROUPS(groups);                                                     \
  const Tile tile = tile_on_chiplet(shape, BLOCK_M, OUT_COLUMNS(BLOCK_N)); \
  ENTER_GROUP(groups, block, shape.N, OUT_COLUMNS(BLOCK_N), tile.m, tile.n, shape.M)
#endif

// After that, OPEN_PART declares a Gemm and its Part from the kernel's parameters.
#if B_FORMAT
#define MATRIX_PARAMETERS SCALE_PARAMETERS, QUANTIZED_GEMM_PARAMETERS GROUP_PARAMETERS
#define OPEN_PART(p, part, job)                                                                          \
  OPEN_EPILOGUE(epilogue, shape.M, shape.N);                                                             \
  OPEN_SCALES(grids);                                                                                    \
  const int first_k = WW_MIN(job * shape.split_size, shape.K), part_k = WW_MIN(shape.K - first_k, shape.split_size); \
  epilogue.out += job * shape.split_stride;                                                              \
  const Gemm p = {nullptr, nullptr, shape.a.row, 1, shape.b.row, 1, shape.M, shape.N, part_k, epilogue}; \
  const Part part = {a + first_k, b + bytes_of<B_BITS>(first_k), groups, grids, first_k, shape.K - 1, first_b_row}
#else
#define MATRIX_PARAMETERS GEMM_PARAMETERS GROUP_PARAMETERS
#define OPEN_PART(p, part, job) \
  OPEN_GEMM(p, job);            \
  const Part part = {p.a, p.b, groups}
#endif

// Rows as a buffer resource, from which a load at OUTSIDE gives zeros. An address is then one VGPR,
// and moving along K takes only a scalar addition.
typedef __amdgpu_buffer_rsrc_t Rows;
constexpr ww_u32 OUTSIDE = 1u << 31;

WW_FUNCTION void *in_scalars(const void *first) {
  const ww_u64 address = (ww_u64)first;
  const ww_u32 low = __builtin_amdgcn_readfirstlane(address), high = __builtin_amdgcn_readfirstlane(address >> 32);
  return (void *)((ww_u64)high << 32 | low);
}

WW_FUNCTION Rows rows_from(void *first, bool has_any = true) {
  constexpr int PLAIN_WORDS = WAVE == 64 ? 0x00020000 : 0x31004000;
  return __builtin_amdgcn_make_buffer_rsrc(first, 0, has_any ? OUTSIDE - 1 : 0, PLAIN_WORDS);
}

template <class Stored> WW_FUNCTION ww_u32 offset_of(int row, int rows, ww_i64 row_stride, int vector) {
  return row < rows ? (int)sizeof(Stored) * row * (ww_u32)row_stride + 16 * vector : OUTSIDE;
}

// Gathered rows lie anywhere, so their resource starts with the argument, which it must then reach to its end.
WW_FUNCTION bool gathers(const Part &part) { return GROUPED && part.groups.layout.gathers; }

WW_FUNCTION void *a_tile_start(const Gemm &p, const Part &part, int first_m) {
  return in_scalars(part.a + (gathers(part) ? 0 : first_m) * p.a_row_stride);
}

WW_FUNCTION ww_u32 a_offset_of(const Gemm &p, const Part &part, int first_m, int row, int rows, int vector) {
  if (!gathers(part)) return offset_of<a_t>(row, rows, p.a_row_stride, vector);
  const int source = source_row(part.groups, first_m + WW_MIN(row, rows - 1));
  return offset_of<a_t>(source, row < rows ? source + 1 : 0, p.a_row_stride, vector);
}

// The same for a row of B's tile, which starts at the result's column `first_n`.
WW_FUNCTION ww_u32 b_offset_of(const Gemm &p, int row, int first_n, int vector) {
  const int columns = WW_MIN(p.N - first_n, OUT_COLUMNS(BLOCK_N));
  if (!GATED) return offset_of<b_t>(row, columns, p.b_row_stride, vector);
  return offset_of<b_t>(row % 2 * p.N + row / 2, row % 2 * p.N + columns, p.b_row_stride, vector);
}

WW_FUNCTION Vector load_vector(Rows rows, ww_u32 offset, int bytes) {
  return __builtin_amdgcn_raw_buffer_load_b128(rows, offset, bytes, 0);
}

// One instruction's results, from row m and column n on. With VECTOR_STORES, a group at a time.
WW_FUNCTION void store_accum(const Gemm &p, int m, int n, Accum accum) {
  constexpr int GROUP = OUT_COLUMNS(4);
  struct WW_ALIGNED(GROUP * sizeof(output_t)) OutputVector { output_t at[GROUP]; };
  m += a_row();
  WW_UNROLLED(r, ACCUM_VECTORS) {
    const int first = n + GROUP * own_group(r);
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
