// Life on a torus. Reads the macros BIRTH and SURVIVE, in which bit n stands for n neighbours.
//
// Kernels sum all 27 cells of a cube, the centre too, since that sum can be taken axis by axis.
#pragma once
#include "portable/portable.h"

typedef struct { ww_i64 z, y, x; } Triple;
// A block or a thread computes one `tile` of cells, and `tiles` counts the tiles along each axis.
typedef struct { Triple size, source, target, tile, tiles; } World;
typedef struct { int z, y, x; } Cell;

#define LIFE_PARAMETERS(type) WW_ARRAY(const type, before), WW_ARRAY(type, after), World w
#define OPEN_WORLD WW_OPEN(before); WW_OPEN(after); pdl_wait(); pdl_launch_dependents()
#define OFFSET(strides, z_, y_, x_) ((z_) * strides.z + (y_) * strides.y + (x_) * strides.x)

WW_FUNCTION Cell tile_origin(World w, ww_u32 index) {
  const ww_u32 row = index / (ww_u32)w.tiles.x;
  const Cell origin = {(int)(row / (ww_u32)w.tiles.y * w.tile.z), (int)(row % (ww_u32)w.tiles.y * w.tile.y),
                       (int)(index % (ww_u32)w.tiles.x * w.tile.x)};
  return origin;
}

// Correct for one ghost cell past either end. No result depends on those further out.
WW_FUNCTION int wrapped(int at, int size) { return at < 0 ? size - 1 : at < size ? at : 0; }

WW_FUNCTION int is_alive(WW_GLOBAL const ww_u8 *cells, World w, int z, int y, int x) {
  return cells[OFFSET(w.source, wrapped(z, w.size.z), wrapped(y, w.size.y), wrapped(x, w.size.x))] != 0;
}

WW_FUNCTION int next_state(int alive, int cube) { return (alive ? SURVIVE << 1 : BIRTH) >> cube & 1; }
