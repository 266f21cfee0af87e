// Life on a torus. Reads the macros BIRTH and SURVIVE, in which bit n stands for n neighbours.
//
// Kernels sum all 27 cells of a cube, the centre too, since that sum can be taken axis by axis.
#pragma once
#include "portable/portable.h"

typedef struct { ww_i64 z, y, x; } Triple;
// A unit of work has a `span` of the world, and there are so many `tiles` of that size.
typedef struct { Triple size, source, target, span, tiles; } World;
typedef struct { int z, y, x; } Cell;

#define LIFE_PARAMETERS(type) WW_ARRAY(const type, before), WW_ARRAY(type, after), World w
#define OPEN_WORLD WW_OPEN(before); WW_OPEN(after); pdl_wait(); pdl_launch_dependents()
#define OFFSET(strides, z_, y_, x_) ((z_) * strides.z + (y_) * strides.y + (x_) * strides.x)

WW_FUNCTION Cell corner_of(World w, ww_u32 tile) {
  const ww_u32 row = tile / (ww_u32)w.tiles.x;
  const Cell corner = {(int)(row / (ww_u32)w.tiles.y * w.span.z), (int)(row % (ww_u32)w.tiles.y * w.span.y),
                       (int)(tile % (ww_u32)w.tiles.x * w.span.x)};
  return corner;
}

// Right for one cell past either end. Further out, where no result needs it, any cell will do.
WW_FUNCTION int wrapped(int at, int size) { return at < 0 ? size - 1 : at < size ? at : 0; }

WW_FUNCTION int is_alive(WW_GLOBAL const ww_u8 *cells, World w, int z, int y, int x) {
  return cells[OFFSET(w.source, wrapped(z, w.size.z), wrapped(y, w.size.y), wrapped(x, w.size.x))] != 0;
}

WW_FUNCTION int next_state(int alive, int cube) { return (alive ? SURVIVE << 1 : BIRTH) >> cube & 1; }
