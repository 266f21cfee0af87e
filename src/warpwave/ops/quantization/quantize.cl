// Quantises a matrix, after an RMSNorm of its rows if NORM says so.
//
// LANES threads share a tile, which is a block with one scale. They find its extremes, and then
// encode it in vectors of VEC_SIZE: from registers if each holds HELD vectors, or else from the cache.
// A norm costs no further pass, as its factor can be applied to the extremes. For that, a tile is a
// whole row, in which each SEGMENT lanes may have a scale of their own.
// A block that is too large for one CTA is cut into pieces, and takes a launch for each STAGE.
#include "scaling.h"
#include "portable/roots.h"
#include "portable/vector_access.h"
#if __CUDA_ARCH__ >= 900
#include "ptx/ptx.h"
#endif

// As in variants.py.
#define FUSED_NORM 1
#define STORED_NORM 2  // `norms` has each row's factor
#define MEASURES 1
#define ENCODES 2
#define STORES_NORMS 4

typedef WW_TYPE(SOURCE) source_t;
typedef WW_TYPE(WEIGHT) weight_t;
#define PARTS (VEC_SIZE / WW_SIMD)
#define SUMS WW_MIN(PARTS, 4)
#define VECTOR_OF(name) \
  union WW_ALIGNED(WW_MIN(VEC_SIZE * sizeof(WW_TYPE(name)), 16)) { WW_TYPE(name) at[VEC_SIZE]; WW_SIMD_TYPE(name) parts[PARTS]; }
typedef VECTOR_OF(SOURCE) SourceVector;
typedef VECTOR_OF(WEIGHT) WeightVector;
typedef struct { ww_floats at[PARTS]; } Values;
#define CODE_BYTES (VEC_SIZE * FORMAT_BITS(FORMAT) / 8)
typedef struct WW_ALIGNED(CODE_BYTES) { ww_u8 at[CODE_BYTES]; } Codes;

typedef struct {
  ww_i64 row_stride, out_row_stride, tiles;
  int item_rows, columns, tile_rows, tile_columns;
  int down, across;  // the blocks of an item
  int pieces, steps, repeats;  // of a block; of a thread in a tile; the tiles of a thread
} Quantize;

// What is known of some elements.
struct Summary {
  ww_u32 above;  // for all formats but int4, the largest magnitude of either sign
#if FORMAT == INT4
  ww_u32 below;
#endif
#if NORM == FUSED_NORM
  float squares;
#endif
};
typedef struct Summary value_t;

WW_FUNCTION value_t identity() {
  const value_t nothing = {0};
  return nothing;
}

WW_FUNCTION value_t combine(value_t a, value_t b) {
  a.above = WW_MAX(a.above, b.above);
#if FORMAT == INT4
  a.below = WW_MAX(a.below, b.below);
#endif
#if NORM == FUSED_NORM
  a.squares += b.squares;
#endif
  return a;
}
#include "portable/collectives.h"

#define PLUS(a, b) ((a) + (b))
WW_SIMD_FOLD(sum_of, float, PLUS)
WW_SIMD_FOLD(largest_of, int, WW_MAX)

WW_FUNCTION ww_ints larger_magnitude(ww_ints so_far, ww_floats value) {
#if __CUDA_ARCH__ >= 800
  float larger;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(larger) : "f"(ww_float(so_far)), "f"(ww_abs(value)));
  return ww_bits(larger);
#else
  return WW_MAX(so_far, ww_as_ints(ww_as_words(value) & ~SIGN_BIT));
#endif
}

WW_FUNCTION value_t extremes_of(Values values) {
  value_t found = identity();
  ww_ints above = 0;
#if FORMAT == INT4  // with a sign, the positive numbers have the larger bits, and without it the negative ones
  ww_words below = SIGN_BIT;
  WW_UNROLLED(e, PARTS) above = WW_MAX(above, ww_as_ints(ww_as_words(values.at[e])));
  WW_UNROLLED(e, PARTS) below = WW_MAX(below, ww_as_words(values.at[e]));
  found.below = largest_of(ww_as_ints(below - SIGN_BIT));
#else
  WW_UNROLLED(e, PARTS) above = larger_magnitude(above, values.at[e]);
#endif
  found.above = largest_of(above);
  return found;
}

// Of the elements times `factor`. Rounding keeps their order, so this is exact.
WW_FUNCTION void scale_for(Scaling *s, value_t found, float factor) {
#define SCALED(size) (NORM == FUSED_NORM ? ww_bits(ww_float(size) * factor) & ~SIGN_BIT : size)
#if FORMAT == INT4
  choose_scaling(s, SCALED(found.above), SCALED(found.below));
#else
  choose_scaling(s, SCALED(found.above), 0);
#endif
}

WW_FUNCTION Codes encoded_vector(Values values, Scaling s) {
  union { Codes codes; ww_u32 words[WW_CEIL_DIV(CODE_BYTES, 4)]; ww_u16 pairs[WW_CEIL_DIV(CODE_BYTES, 2)]; } all;
#if FORMAT == FP8 && VEC_SIZE > 1 && __CUDA_ARCH__ >= 890
  WW_UNROLLED(e, VEC_SIZE / 2)
    all.pairs[e] = ww_saturate_float8_e4m3fn_pair(quotient(values.at[2 * e], s.scale, s.reciprocal),
                                                  quotient(values.at[2 * e + 1], s.scale, s.reciprocal));
#elif WW_SIMD > 1 && FORMAT_BITS(FORMAT) == 8
  vstore16(convert_uchar16(encoded(values.at[0], s)), 0, all.codes.at);
#elif WW_SIMD > 1
  const uint16 nibbles = (encoded(values.at[0], s) | encoded(values.at[1], s) << 8) << NIBBLE_SHIFTS;
  const uint8 halves = nibbles.lo | nibbles.hi;
  vstore4(halves.even | halves.odd, 0, all.words);
#elif FORMAT_BITS(FORMAT) == 8
  WW_UNROLLED(e, VEC_SIZE) all.codes.at[e] = encoded(values.at[e], s);
#else
  WW_UNROLLED(t, 4) all.words[t] = 0;
  WW_UNROLLED(e, CHUNK) all.words[e % 8 / 2] |= encoded(values.at[e], s) << (e / 8 + e % 2 * 4) * 4;
#endif
  // Beside a scale of NaN, fp8's codes are NaN too.
  WW_UNROLLED(t, WW_CEIL_DIV(CODE_BYTES, 4)) all.words[t] = s.is_finite ? all.words[t] : FORMAT == FP8 ? 0x7f7f7f7f : 0;
  return all.codes;
}

// A vector's place in its tile.
typedef struct { ww_u32 row, column; } Cursor;

WW_FUNCTION Cursor advanced(Cursor at, ww_u32 row_vectors) {
  at.column += (TALL ? LANES % row_vectors : LANES) * VEC_SIZE;
  if (TALL) {
    const bool wraps = at.column >= row_vectors * VEC_SIZE;
    at.row += LANES / row_vectors + wraps, at.column -= wraps ? row_vectors * VEC_SIZE : 0;
  }
  return at;
}

#if WW_SIMD > 1
#define LOAD_WHOLE(Type, vector, source) WW_UNROLLED(e, PARTS) vector.parts[e] = vload16(e, source)
#else
#define LOAD_WHOLE(Type, vector, source) LOAD_VECTOR(Type, vector, (VECTORS ? ALIGNED : ADJACENT), source, 1)
#endif
// The elements past `count` are zeros.
#define LOAD_PADDED(Type, vector, source, count)                                                     \
  do {                                                                                               \
    if (count >= VEC_SIZE) LOAD_WHOLE(Type, vector, source);                                         \
    else WW_UNROLLED(e, VEC_SIZE) vector.at[e] = !VECTORS && e < count ? (source)[e] : 0;            \
  } while (0)

// Without a fused norm's factor, whose squares it adds up.
WW_FUNCTION Values loaded(WW_GLOBAL const source_t *x, WW_GLOBAL const weight_t *weight,
                          WW_GLOBAL const float *norm, int count, ww_floats *squares) {
  SourceVector given;
  WeightVector weights;
  Values values;
  LOAD_PADDED(SourceVector, given, x, count);
  WW_UNROLLED(e, PARTS) values.at[e] = WW_SIMD_WIDEN(SOURCE, given.parts[e]);
  if (!NORM) return values;
  LOAD_PADDED(WeightVector, weights, weight, count);
  WW_UNROLLED(e, PARTS) squares[e % SUMS] = ww_fma(values.at[e], values.at[e], squares[e % SUMS]);
  WW_UNROLLED(e, PARTS) values.at[e] *= WW_SIMD_WIDEN(WEIGHT, weights.parts[e]);
  if (NORM == STORED_NORM && count > 0) WW_UNROLLED(e, PARTS) values.at[e] *= *norm;
  return values;
}

#if HELD
#define EACH_STEP(at) at = first; _Pragma("unroll") for (int step = 0; step < HELD; ++step, at = advanced(at, row_vectors))
#else
#define EACH_STEP(at) at = first; _Pragma("unroll 2") for (int step = 0; step < p.steps; ++step, at = advanced(at, row_vectors))
#endif
// The elements from there to the end of the tile's row, or zero or less outside the tile.
#define COUNT(at) (at.row < height ? (int)(width - at.column) : 0)
#define LOADED(at) \
  loaded(x + (row + at.row) * p.row_stride + column + at.column, weight + column + at.column, norms + row + at.row, COUNT(at), squares)

WW_KERNEL(THREADS) void quantize(WW_ARRAY(const source_t, x), WW_ARRAY(const weight_t, weight),
                                 WW_ARRAY(ww_u8, out), WW_ARRAY(scale_t, scales), WW_ARRAY(ww_u8, zero_points),
                                 WW_ARRAY(value_t, partials), WW_ARRAY(float, norms), Quantize p, float eps) {
  WW_SHARED value_t temp_storage[TEMP_STORAGE_SIZE];
  WW_OPEN(x); WW_OPEN(weight); WW_OPEN(out); WW_OPEN(scales); WW_OPEN(zero_points); WW_OPEN(partials); WW_OPEN(norms);
  pdl_launch_dependents();
  const ww_u32 lane = (ww_u32)ww_thread() % LANES;
#if __CUDA_ARCH__ >= 900 && NORM == FUSED_NORM  // in a model the weight is cold
  for (ww_u32 at = lane * VEC_SIZE; at < p.columns; at += LANES * VEC_SIZE) prefetch_to_l2(weight + at);
#endif
  const bool has_pieces = STAGE == MEASURES || STAGE == ENCODES;
  const ww_u32 row_vectors = WW_CEIL_DIV((ww_u32)p.tile_columns, VEC_SIZE), repeats = THREADS == 1 ? p.repeats : 1;

  for (ww_u32 repeat = 0; repeat < repeats; ++repeat) {
    const ww_u64 tile = ((ww_u64)ww_block() * (THREADS / LANES) + (ww_u32)ww_thread() / LANES) * repeats + repeat;
    const ww_u64 block = has_pieces ? tile / (ww_u32)p.pieces : tile;
    const ww_u32 band = p.across == 1 ? block : block / (ww_u32)p.across;
    const ww_u32 item = TALL ? band / p.down : 0, top = TALL ? (band - item * p.down) * p.tile_rows : 0;
    const ww_i64 row = TALL ? (ww_i64)item * p.item_rows + top : band;
    const ww_u32 column = (ww_u32)(block - (ww_u64)band * p.across) * p.tile_columns;
    const ww_u32 height = tile >= p.tiles ? 0 : TALL ? WW_MIN(p.tile_rows, p.item_rows - top) : 1;
    const ww_u32 width = WW_MIN(p.tile_columns, p.columns - column);
    const ww_u64 start = (has_pieces ? (tile - block * p.pieces) * p.steps * LANES : 0) + lane;
    const ww_u32 start_row = TALL ? start / row_vectors : 0;
    const Cursor first = {start_row, (ww_u32)(start - (ww_u64)start_row * row_vectors) * VEC_SIZE};
    pdl_wait();

    Cursor at;
    Values held[WW_MAX(HELD, 1)];
    value_t found = identity();
    ww_floats squares[SUMS] = {0};
    float factor = 1;
    if (STAGE == ENCODES) {
      if (height) for (int piece = lane; piece < p.pieces; piece += LANES) found = combine(found, partials[block * p.pieces + piece]);
    } else {
      EACH_STEP(at) {
        const Values values = held[HELD ? step : 0] = LOADED(at);
        if (!SEGMENT) found = combine(found, extremes_of(values));
      }
    }
#if NORM == FUSED_NORM
    WW_UNROLLED(e, SUMS) found.squares += sum_of(squares[e]);
#endif
    found = block_reduce(found, LANES, temp_storage);
#if NORM == FUSED_NORM  // squares that overflow must not turn the row into zeros
    factor = ww_bits(found.squares) < INFINITY_BITS ? 1 / ww_sqrt(found.squares / p.columns + eps) : ww_float(NAN_BITS);
#endif
    if (STAGE == STORES_NORMS && height && !lane) norms[row] = factor;
    if (STAGE == MEASURES && height && !lane) partials[tile] = found;
    if (!(STAGE & ENCODES)) continue;

#define STORE_SCALING(index)                                  \
  do {                                                        \
    scales[index] = scaling.stored;                           \
    if (ZERO_POINTS) zero_points[index] = scaling.zero_point; \
  } while (0)
    Scaling scaling = {0};
    scale_for(&scaling, found, factor);
    if (!SEGMENT && height && !start) STORE_SCALING(block);
    EACH_STEP(at) {
      Values values = HELD ? held[HELD ? step : 0] : LOADED(at);
      const int count = COUNT(at);
#if SEGMENT
      scale_for(&scaling, block_reduce(extremes_of(values), SEGMENT, temp_storage), factor);
      if (count > 0 && lane % SEGMENT == 0)
        STORE_SCALING(row * WW_CEIL_DIV(width, SEGMENT * VEC_SIZE) + at.column / (SEGMENT * VEC_SIZE));
#endif
      if (NORM == FUSED_NORM) WW_UNROLLED(e, PARTS) values.at[e] *= factor;
      const Codes codes = encoded_vector(values, scaling);
      WW_GLOBAL ww_u8 *target = out + (row + at.row) * p.out_row_stride + (column + at.column) / (VEC_SIZE / CODE_BYTES);
      if (VECTORS || FORMAT_BITS(FORMAT) == 4) {
        if (count > 0) store_aligned((WW_GLOBAL Codes *)target, codes);
      } else if (count >= VEC_SIZE) {
        WW_UNROLLED(e, CODE_BYTES) target[e] = codes.at[e];
      } else {
        WW_UNROLLED(e, CODE_BYTES) if (e < count) target[e] = codes.at[e];
      }
    }
  }
}
