// How a block of SIDE x SIDE threads brings a k-tile of SIDE columns into shared memory. There it
// is stored column by column, with zeros beyond the operand's edges.
#pragma once
#include "../gemm.h"

#define SIDE 16
#define THREADS (SIDE * SIDE)
// The extra row spreads the transposing writes over the banks.
#define SHARED_TILE(name, rows) WW_SHARED accum_t name[SIDE][rows + 1]

// Neighbouring threads load neighbours in memory, whichever way the operand lies.
#define LOAD_TILE(tile, operand, rows, first_row, end_row, first_k)                          \
  do {                                                                                       \
    const int near = ww_thread() % SIDE, far = ww_thread() / SIDE;                           \
    const int k = p.operand##_k_stride == 1 ? near : far;                                        \
    for (int i = near + far - k; i < rows; i += SIDE) {                                      \
      const bool inside = first_row + i < end_row && first_k + k < p.K;                      \
      tile[k][i] = inside ? operand##_at(p, first_row + i, first_k + k) : zero();            \
    }                                                                                        \
  } while (0)
