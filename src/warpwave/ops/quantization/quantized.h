// Quantised operands on any device: an element is (value - zero point) * scale.
//
// A row of a 4-bit format is made of chunks of 32 elements in four words. Element 8j + 2t + i of a
// chunk is nibble j + 4i of word t.
#pragma once
#include "portable/float8.h"

// The values of a FORMAT macro, as in scheme.py.
#define UNQUANTIZED 0
#define FP8 1
#define INT8 2
#define INT4 3
#define MXFP4 4
#define FORMAT_BITS(format) (format == UNQUANTIZED ? 16 : format <= INT8 ? 8 : 4)
#define CHUNK 32
#define INT4_ZERO_POINT 8  // where none is stored
// Where the first 16 elements of a chunk lie in their words. The others lie 8 bits higher.
#define NIBBLE_SHIFTS ((uint16)(0, 16, 0, 16, 0, 16, 0, 16, 4, 20, 4, 20, 4, 20, 4, 20))

// Of the scales or zero points. An item is one matrix of an operand with more than two axes.
typedef struct {
  ww_i64 item_stride, row_stride, col_stride;
  int item_rows, block_rows, block_columns;
} GridLayout;

#define GRID_PARAMETERS(type, name) WW_ARRAY(const type, name), GridLayout name##_layout

// A block's place in its grid is the sum of these two.
WW_FUNCTION ww_i64 grid_row(GridLayout grid, ww_u32 row) {
  const ww_u32 item = row / grid.item_rows;
  return item * grid.item_stride + (row - item * grid.item_rows) / grid.block_rows * grid.row_stride;
}
WW_FUNCTION ww_i64 grid_column(GridLayout grid, ww_u32 k) { return k / grid.block_columns * grid.col_stride; }

// Before scaling. `code` is a byte or a nibble.
WW_FUNCTION ww_floats decoded(int format, ww_words code, int zero_point) {
  return format == FP8    ? ww_widen_float8_e4m3fn(code)
         : format == INT8 ? ww_to_floats(ww_as_ints(code << 24) >> 24)
         : format == INT4 ? ww_to_floats(ww_as_ints(code) - zero_point)
                          : ww_widen_e2m1(code);
}

// The byte or nibble of column k. `step` is from one byte of the row to the next.
WW_FUNCTION ww_u32 code_at(int format, WW_GLOBAL const ww_u8 *row, ww_i64 step, ww_u32 k) {
  if (FORMAT_BITS(format) == 8) return row[k * step];
  const ww_u32 nibble = k % CHUNK / 8 + k % 2 * 4;
  return row[(k / CHUNK * 16 + k % 8 / 2 * 4 + nibble / 2) * step] >> nibble % 2 * 4 & 15;
}
