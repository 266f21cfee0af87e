// Loads k-tiles of A and B, in any layout, through registers into shared memory. Reads THREADS,
// BLOCK_M, BLOCK_N, BLOCK_K, VEC_SIZE, and each operand's _K_MAJOR and _ACCESS.
#pragma once
#include "../gemm.h"

// The values of A_ACCESS and B_ACCESS: what is known of the elements of a vector.
#define SCATTERED 0
#define ADJACENT 1
#define ALIGNED 2

#define VECTOR_OF(type, length) struct WW_ALIGNED(length * sizeof(type)) { type at[length]; }
typedef VECTOR_OF(input_t, VEC_SIZE) InputVector;
typedef VECTOR_OF(accum_t, VEC_SIZE) AccumVector;

// Shared memory holds a k-tile column by column. K-major vectors are transposed on their way in,
// and for those a padding of 16 bytes avoids bank conflicts.
#define PITCH(rows, k_major) (rows + k_major * 16 / (int)sizeof(accum_t))
#define A_PITCH PITCH(BLOCK_M, A_K_MAJOR)
#define B_PITCH PITCH(BLOCK_N, B_K_MAJOR)
#define VECTORS_OF(rows) (rows * BLOCK_K / VEC_SIZE)
#define PASSES(rows) WW_CEIL_DIV(VECTORS_OF(rows), THREADS)

// What the compiler knows of an operand, and its strides.
typedef struct { int rows, k_major, access, is_conjugate; ww_i64 row_stride, k_stride; } Operand;

WW_FUNCTION Operand operand_of(int rows, int k_major, int access, int is_conjugate, ww_i64 row_stride,
                               ww_i64 k_stride) {
  const Operand operand = {rows, k_major, access, is_conjugate, access && !k_major ? 1 : row_stride,
                           access && k_major ? 1 : k_stride};
  return operand;
}

// Otherwise a vector runs across rows, even those of a K-major operand: neighbouring threads then
// read neighbouring elements, where vectors along K would make each load touch four times the lines.
WW_FUNCTION bool is_along_k(Operand operand) { return operand.k_major && operand.access == ALIGNED; }

// One vector of every k-tile, which one thread loads.
typedef struct {
  WW_GLOBAL const input_t *source;
  int row, k;
  int inside;  // its elements that lie within the operand's rows
  InputVector vector;
} TileLoader;

WW_FUNCTION void init_loader(TileLoader *loader, Operand operand, int pass, WW_GLOBAL const input_t *base,
                             int first_row, int end_row) {
  const bool is_gathered = operand.k_major && !is_along_k(operand);
  const ww_u32 line = is_gathered ? BLOCK_K : (operand.k_major ? BLOCK_K : operand.rows) / VEC_SIZE;
  const ww_u32 thread = ww_thread(), index = (pass * THREADS + thread) % VECTORS_OF(operand.rows);
  // Passes that cover whole lines differ by a constant. Left to find that out, NVRTC 13.0 drops a
  // mask from the address in shared memory.
  const bool is_regular = THREADS % line == 0 && (pass + 1) * THREADS <= VECTORS_OF(operand.rows);
  const int major = (is_regular ? thread / line + pass * (THREADS / line) : index / line) * (is_gathered ? VEC_SIZE : 1);
  const int minor = (is_regular ? thread : index) % line * (is_gathered ? 1 : VEC_SIZE);
  loader->row = operand.k_major ? major : minor;
  loader->k = operand.k_major ? minor : major;
  const int last = end_row - (!operand.k_major && operand.access == ALIGNED ? VEC_SIZE : 1);
  const int row = WW_MIN(first_row + loader->row, last);
  loader->inside = operand.access == ALIGNED ? VEC_SIZE : end_row - row;
  loader->source = base + row * operand.row_stride + loader->k * operand.k_stride;
}

WW_FUNCTION void load_residue(TileLoader *loader, Operand operand, int first_k, int K) {
  const input_t nothing = {0};
  WW_UNROLLED(e, VEC_SIZE) {
    const int k = first_k + is_along_k(operand) * e;
    const ww_i64 offset = k * operand.k_stride + !is_along_k(operand) * e * operand.row_stride;
    loader->vector.at[e] = e < loader->inside && loader->k + k < K ? loader->source[offset] : nothing;
  }
}

WW_FUNCTION void load_next(TileLoader *loader, Operand operand) {
  if (operand.access == ALIGNED) {
    loader->vector = *(WW_GLOBAL const InputVector *)loader->source;
  } else {
    WW_UNROLLED(e, VEC_SIZE)
      if (e < loader->inside) loader->vector.at[e] = loader->source[e * operand.row_stride];
  }
  loader->source += BLOCK_K * operand.k_stride;
}

WW_FUNCTION void store_shared(const TileLoader *loader, Operand operand, int pass, WW_LOCAL accum_t *k_tile) {
  if ((pass + 1) * THREADS > VECTORS_OF(operand.rows) && pass * THREADS + ww_thread() >= VECTORS_OF(operand.rows))
    return;
  const int pitch = PITCH(operand.rows, operand.k_major);
  AccumVector widened;
  WW_UNROLLED(e, VEC_SIZE) widened.at[e] = conjugate_if(operand.is_conjugate, WW_WIDEN(INPUT, loader->vector.at[e]));
  if (is_along_k(operand)) {
    WW_UNROLLED(e, VEC_SIZE) k_tile[(loader->k + e) * pitch + loader->row] = widened.at[e];
  } else {
    *(WW_LOCAL AccumVector *)(k_tile + loader->k * pitch + loader->row) = widened;
  }
}

#define A_SIZE (BLOCK_K * A_PITCH)
#define STAGE_SIZE (A_SIZE + BLOCK_K * B_PITCH)
#define EACH_A WW_UNROLLED(pass, PASSES(BLOCK_M))
#define EACH_B WW_UNROLLED(pass, PASSES(BLOCK_N))
// A barrier follows. Loads that came after it, the compiler would put off until their first use.
#define STORE_AND_LOAD(k_tile, is_more) \
  EACH_A store_shared(&a_loaders[pass], operand_a, pass, k_tile); \
  EACH_B store_shared(&b_loaders[pass], operand_b, pass, k_tile + A_SIZE); \
  if (is_more) { \
    EACH_A load_next(&a_loaders[pass], operand_a); \
    EACH_B load_next(&b_loaders[pass], operand_b); \
  }

// Declares the loaders of `tile` in `p`, and the count of the `whole_k_tiles` that are yet to come.
#define LOAD_RESIDUE_TILE(k_tile) \
  const Operand operand_a = operand_of(BLOCK_M, A_K_MAJOR, A_ACCESS, CONJUGATE_A, p.a_row_stride, p.a_k_stride); \
  const Operand operand_b = operand_of(BLOCK_N, B_K_MAJOR, B_ACCESS, CONJUGATE_B, \
                             p.b_row_stride, p.b_k_stride); \
  const int whole_k_tiles = WW_MAX(p.K - 1, 0) / BLOCK_K; \
  TileLoader a_loaders[PASSES(BLOCK_M)], b_loaders[PASSES(BLOCK_N)]; \
  EACH_A init_loader(&a_loaders[pass], operand_a, pass, p.a, tile.m, p.M); \
  EACH_B init_loader(&b_loaders[pass], operand_b, pass, p.b, tile.n, p.N); \
  EACH_A load_residue(&a_loaders[pass], operand_a, whole_k_tiles * BLOCK_K, p.K); \
  EACH_B load_residue(&b_loaders[pass], operand_b, whole_k_tiles * BLOCK_K, p.K); \
  STORE_AND_LOAD(k_tile, whole_k_tiles > 0)
