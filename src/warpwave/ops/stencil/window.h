// What the kernels of correlate and stencil share: a window of FZ x FY x FX weights, centred on
// each cell of a grid. Reads the macros INPUT, WEIGHT, REAL (the type of accumulators and results),
// MODE, and PATTERN, which is a letter followed by 0 or 1 for each weight.
//
// As in SciPy, a weight of zero hides a NaN. PATTERN marks the zeros that are known at compile
// time. With RUNTIME_ZEROS, any weight may turn out to be zero.
#pragma once
#include "portable/numbers.h"

typedef WW_TYPE(INPUT) input_t;
typedef WW_TYPE(WEIGHT) weight_t;
typedef WW_TYPE(REAL) real_t;

// The boundary conditions, in the order of MODES in window.py. FIXED never reads outside the grid.
#define REFLECT 0
#define CONSTANT 1
#define NEAREST 2
#define MIRROR 3
#define WRAP 4
#define FIXED 5

// The window reaches F / 2 cells back along each axis, and with an even side one less forward.
#define RADIUS_Z (FZ / 2)
#define RADIUS_Y (FY / 2)
#define RADIUS_X (FX / 2)
#define RADIUS_VECTORS WW_CEIL_DIV(RADIUS_X, VEC_SIZE)  // on each side of a thread
#define TAPS (FZ * FY * FX)
#define TAP(j, i, k) (((j) * FY + (i)) * FX + (k))
#define QUOTED_(word) #word
#define QUOTED(word) QUOTED_(word)
#define IS_TAP(tap) (RUNTIME_ZEROS || QUOTED(PATTERN)[1 + (tap)] == '1')

typedef struct { ww_i64 z, y, x; } Triple;
// A block computes one `tile` of cells, and `tiles` counts the tiles along each axis.
typedef struct { Triple size, source, target, tile, tiles; } Grid;
typedef struct { int z, y, x; } Cell;

#ifndef WEIGHTS_SPACE
#define WEIGHTS_SPACE WW_GLOBAL
#define WEIGHTS_PARAMETER WW_ARRAY(const weight_t, weights)
#define WEIGHT_AT(tap) weights[tap]
#endif
#define WINDOW_PARAMETERS \
  WW_ARRAY(const input_t, x), WEIGHTS_PARAMETER, WW_ARRAY(real_t, out), Grid g, real_t fill_value
#define OPEN_WINDOW \
  WW_OPEN(x); WW_OPEN(weights); WW_OPEN(out); pdl_wait(); pdl_launch_dependents()
#define OFFSET(strides, z_, y_, x_) ((z_) * strides.z + (y_) * strides.y + (x_) * strides.x)

WW_FUNCTION Cell tile_origin(Grid g) {
  const ww_u32 block = ww_block(), row = block / (ww_u32)g.tiles.x;
  const Cell origin = {(int)(row / (ww_u32)g.tiles.y * g.tile.z),
                       (int)(row % (ww_u32)g.tiles.y * g.tile.y),
                       (int)(block % (ww_u32)g.tiles.x * g.tile.x)};
  return origin;
}

WW_FUNCTION bool is_outside(int at, int size) { return (ww_u32)at >= (ww_u32)size; }

// Reflects or wraps a ghost cell's index once, which is enough if it is less than `size` outside.
WW_FUNCTION int folded(int at, int size) {
  const int edge = MODE == REFLECT, past = at - size;
  if (MODE == WRAP) return at < 0 ? at + size : past < 0 ? at : past;
  return at < 0 ? -at - edge : past < 0 ? at : size - 2 + edge - past;
}

// Maps an index, which may be that of a ghost cell, into the grid. -1 stands for the fill value.
// A remainder instead of the loop would hold registers that the interior needs.
WW_FUNCTION int boundary_index(int at, int size) {
  if (!is_outside(at, size)) return at;
  if (MODE == CONSTANT || MODE == FIXED) return -1;
  if (MODE == NEAREST || size == 1) return at < 0 ? 0 : size - 1;
#pragma unroll 1
  do at = folded(at, size); while (is_outside(at, size));
  return at;
}

// Like boundary_index, for a grid longer than the window's radius, but with no branch to delay the
// loads. A ghost cell of a CONSTANT grid is loaded from inside the grid, and then replaced.
WW_FUNCTION ww_u32 branchless_boundary_index(int at, int size) {
  if (MODE == REFLECT || MODE == MIRROR || MODE == WRAP) at = folded(at, size);
  return WW_MIN(WW_MAX(at, 0), size - 1);
}

WW_FUNCTION real_t value_at(WW_GLOBAL const input_t *x, Grid g, real_t fill_value, int z, int y, int column) {
  z = boundary_index(z, g.size.z), y = boundary_index(y, g.size.y), column = boundary_index(column, g.size.x);
  return (z | y | column) < 0 ? fill_value : x[OFFSET(g.source, z, y, column)];
}

// Whether `count` cells from `first` on are inside an axis, with a margin on both sides.
WW_FUNCTION bool has_margin(int first, int count, int margin, int size) {
  return first >= margin && first <= size - count - margin;
}

WW_FUNCTION bool is_near_edge(int at, int radius, int size) { return at < radius || at >= size - radius; }

WW_FUNCTION bool is_fixed(Grid g, int z, int y, int column) {
  return MODE == FIXED && (is_near_edge(z, RADIUS_Z, g.size.z) || is_near_edge(y, RADIUS_Y, g.size.y) ||
                           is_near_edge(column, RADIUS_X, g.size.x));
}

// One result, by the definition.
WW_FUNCTION real_t naive_sum(WW_GLOBAL const input_t *x, WEIGHTS_SPACE const weight_t *weights, Grid g,
                             real_t fill_value, int z, int y, int column) {
  if (is_fixed(g, z, y, column)) return x[OFFSET(g.source, z, y, column)];
  real_t sum = 0;
#pragma unroll 1
  for (int row = 0; row < FZ * FY; ++row)
#pragma unroll 1
    for (int k = 0; k < FX; ++k) {
      const real_t weight = WEIGHT_AT(row * FX + k);
      if (weight != 0)
        sum += weight * value_at(x, g, fill_value, z + row / FY - RADIUS_Z, y + row % FY - RADIUS_Y,
                                 column + k - RADIUS_X);
    }
  return sum;
}

// If so, a fast sum that came out as NaN must be recomputed by naive_sum.
WW_FUNCTION bool has_runtime_zeros(WEIGHTS_SPACE const weight_t *weights) {
  bool found = false;
#pragma unroll 1
  for (int tap = 0; RUNTIME_ZEROS && tap < TAPS; ++tap) found |= WEIGHT_AT(tap) == 0;
  return found;
}
