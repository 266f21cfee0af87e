// What the GEMMs for AMD share. The GPU is made of CHIPLETS (XCDs), each with its own L2 cache.
#pragma once
#include "../gemm.h"

// Blocks are dealt out to the chiplets in turns. Renumbered, each has consecutive tiles, which
// share their operands.
WW_FUNCTION Tile tile_on_chiplet(Shape shape, int tile_m, int tile_n) {
  const ww_u32 blocks = WW_CEIL_DIV(shape.M, tile_m) * WW_CEIL_DIV(shape.N, tile_n) * (ww_u32)JOBS;
  const ww_u32 chiplet = (ww_u32)ww_block() % CHIPLETS, turn = (ww_u32)ww_block() / CHIPLETS;
  return nth_tile(shape, chiplet * (blocks / CHIPLETS) + WW_MIN(chiplet, blocks % CHIPLETS) + turn, tile_m, tile_n);
}

// Unlike ww_barrier, it leaves loads from global memory in flight.
WW_FUNCTION void lds_barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup", "local");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup", "local");
}
