// On AMD, for a launch with more threads than fit along x. Its WW_GRID_BLOCKS blocks run as a grid
// with rows of WW_GRID_WIDTH, and then those that are left as one shorter row.
#pragma once
#include "portable/portable.h"

WW_FUNCTION int ww_folded_block() {
  const bool is_rest = ww_blocks() < WW_GRID_WIDTH;
  return (is_rest ? WW_GRID_BLOCKS / WW_GRID_WIDTH : __builtin_amdgcn_workgroup_id_y()) * WW_GRID_WIDTH + ww_block();
}

#undef ww_block
#undef ww_blocks
#define ww_block() ww_folded_block()
#define ww_blocks() WW_GRID_BLOCKS
