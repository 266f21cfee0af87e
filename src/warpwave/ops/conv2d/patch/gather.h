// Gathers a matrix of 16-byte vectors of channels into shared memory, from global memory of any layout.
//
// Two tables in shared memory say where each row and each column begins, so one loop serves both the
// patch and the filters. A vector arrives in pieces of PIECE channels. With UNIT_STRIDE, the channels
// are adjacent in global memory.
#pragma once
#include "../digits.h"
#include "../operands.h"

#define LENGTH (16 / (int)sizeof(input_t))
#define OUTSIDE ((ww_u64)1 << 63)  // a row of zeros. As an offset in bytes, it wraps round to 0
#define IS_ASYNC (__CUDA_ARCH__ >= 800 && PIECE_BYTES >= 4)
#if __CUDA_ARCH__ >= 800  // which TENSOR_CORES implies, so multiply.h finds ptx.h included
#include "ptx/async_copy.h"
#endif

typedef struct WW_ALIGNED(16) { input_t at[16 / sizeof(input_t)]; } Channels;
typedef struct WW_ALIGNED(16) { ww_u64 source; int channel, target; } Column;

// Places are counted in vectors from the start of shared memory, or for `start`, of a stage.
#define TABLE(type, place) ((WW_LOCAL type *)(shared + 16 * (place)))
typedef struct {
  Radix inner;  // the rows if neighbouring threads take neighbouring rows, else the columns
  int is_by_rows, rows, columns, pitch, start, row_table, column_table;
} Gather;

// `count` of its channels exist.
typedef struct { WW_GLOBAL const input_t *source; ww_i64 step; int count, target; } Move;

WW_FUNCTION Move move_at(WW_LOCAL const char *shared, Gather g, int index, WW_GLOBAL const input_t *first,
                         ww_i64 channel_stride, int channels) {
  const int inner = take_digit(&index, g.inner), row = g.is_by_rows ? inner : index;
  const ww_u64 source = TABLE(const ww_u64, g.row_table)[row];
  const Column column = TABLE(const Column, g.column_table)[g.is_by_rows ? index : inner];
  const ww_i64 bytes = (source + column.source) * sizeof(input_t);
  const Move move = {(WW_GLOBAL const input_t *)((WW_GLOBAL const char *)first + bytes),
                     UNIT_STRIDE ? 1 : channel_stride, source == OUTSIDE ? 0 : channels - column.channel,
                     g.start + row * g.pitch + column.target};
  return move;
}

// `x` and `weight` point at the first of the `channels` that are left. What lies past them becomes zero.
#define GATHER_PARAMETERS                                                                  \
  WW_LOCAL char *shared, int stage, Conv c, Gather patch, Gather filters,              \
      WW_GLOBAL const input_t *x, WW_GLOBAL const input_t *weight, int channels

#if IS_ASYNC

WW_FUNCTION void start_copy(Channels *stage, Move move) {
  WW_UNROLLED(piece, LENGTH / PIECE)
    cp_async<PIECE_BYTES>(shared_address(stage + move.target) + piece * PIECE_BYTES,
                          move.source + piece * PIECE * move.step, piece * PIECE < move.count ? PIECE_BYTES : 0);
}

WW_FUNCTION void start_gathering(GATHER_PARAMETERS) {
#pragma unroll 2
  for (int index = ww_thread(); index < filters.rows * filters.columns; index += THREADS)
    start_copy(TABLE(Channels, stage), move_at(shared, filters, index, weight, c.weight.channel, channels));
#pragma unroll 2
  for (int index = ww_thread(); index < patch.rows * patch.columns; index += THREADS)
    start_copy(TABLE(Channels, stage), move_at(shared, patch, index, x, c.x.channel, channels));
}

// Waits for this thread's copies, but for the newest gather if that is one `ahead`.
WW_FUNCTION void finish_gathering(bool ahead) {
  cp_async_commit();
  if (ahead) cp_async_wait<1>();
  else cp_async_wait<0>();
}

#else

#define BATCH 4  // the vectors that a thread has in flight
typedef struct WW_ALIGNED(PIECE_BYTES) { input_t at[PIECE]; } Piece;

WW_FUNCTION void start_gathering(GATHER_PARAMETERS) {
  const int filter_vectors = filters.rows * filters.columns, patch_vectors = patch.rows * patch.columns;
  // Both matrices share the batches, so that a small block waits for memory only once.
  const int patch_from = WW_CEIL_DIV(filter_vectors, 32) * 32;
#pragma unroll 1
  for (int first = ww_thread(); first < patch_from + patch_vectors; first += BATCH * THREADS) {
    Move moves[BATCH];
    Piece pieces[BATCH][16 / PIECE_BYTES];
    WW_UNROLLED(i, BATCH) {
      const int index = first + i * THREADS;
      const Move none = {x, 1, 0, -1};
      moves[i] = none;
      if (index < filter_vectors) moves[i] = move_at(shared, filters, index, weight, c.weight.channel, channels);
      else if ((ww_u32)(index - patch_from) < (ww_u32)patch_vectors)
        moves[i] = move_at(shared, patch, index - patch_from, x, c.x.channel, channels);
    }
    WW_UNROLLED(i, BATCH) WW_UNROLLED(piece, LENGTH / PIECE) {
      const Piece zeros = {{0}};
      pieces[i][piece] = zeros;
      if (piece * PIECE < moves[i].count)
        pieces[i][piece] = *(WW_GLOBAL const Piece *)(moves[i].source + piece * PIECE * moves[i].step);
    }
    WW_UNROLLED(i, BATCH) {
      Channels vector;
      WW_UNROLLED(e, LENGTH) vector.at[e] = pieces[i][e / PIECE].at[e % PIECE];
      if (moves[i].target >= 0) *TABLE(Channels, stage + moves[i].target) = vector;
    }
  }
}

WW_FUNCTION void finish_gathering(bool ahead) {}

#endif
