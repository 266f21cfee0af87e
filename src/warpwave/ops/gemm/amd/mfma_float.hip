// float32 and float64 products on the matrix cores of gfx942 and gfx950, in any layout.
//
// Slices arrive as in pipelined.cl. The block's 2 x 2 waves multiply 16 x 16 x 4 at a time, for which
// a lane holds one element of each operand. It reads RUN neighbouring rows at once, one for each of
// RUN instructions, so an instruction's 16 rows lie RUN apart.
#define THREADS 256
#include "chiplets.h"
#include "../portable/tile_loader.h"

constexpr int RUN = 16 / sizeof(sum_t), DOWN = TILE_M / 32, ACROSS = TILE_N / 32;
typedef sum_t Run __attribute__((ext_vector_type(RUN)));
typedef sum_t Sums __attribute__((ext_vector_type(4)));

WW_FUNCTION Sums multiply_add(sum_t weight, sum_t x, Sums sums) {
#if IS_DOUBLE
  return __builtin_amdgcn_mfma_f64_16x16x4f64(weight, x, sums, 0, 0, 0);
#else
  return __builtin_amdgcn_mfma_f32_16x16x4f32(weight, x, sums, 0, 0, 0);
#endif
}

// Of the `line`-th row of a wave's `tile`-th instruction.
WW_FUNCTION int place_of(int tile, int line) { return (tile / RUN * 16 + line) * RUN + tile % RUN; }

WW_KERNEL(THREADS) void product_mfma_float(PRODUCT_PARAMETERS) {
  WW_SHARED sum_t buffers[2 * BUFFER_SIZE] WW_ALIGNED(16);
  const Tile tile = tile_on_chiplet(shape, TILE_M, TILE_N);
  OPEN_PRODUCT(p, tile.job);
  const ww_u32 thread = ww_thread(), line = thread % 16, quarter = thread / 16 % 4;
  const int top = thread / 128 * (TILE_M / 2), first_column = thread / 64 % 2 * (TILE_N / 2);
  DELIVER_LAST_SLICE(buffers);

  Sums sums[DOWN][ACROSS] = {};
#pragma unroll 1
  for (int remaining = whole_slices, at = 0; remaining >= 0; --remaining, at = BUFFER_SIZE - at) {
    lds_barrier();
    WW_UNROLLED(step, TILE_K / 4) {
      const int k = 4 * step + quarter;
      const Run *x_runs = (const Run *)(buffers + at + k * X_PITCH + top) + line;
      const Run *weight_runs = (const Run *)(buffers + at + X_SIZE + k * WEIGHT_PITCH + first_column) + line;
      WW_UNROLLED(i, DOWN) WW_UNROLLED(j, ACROSS)
        sums[i][j] = multiply_add(weight_runs[j / RUN * 16][j % RUN], x_runs[i / RUN * 16][i % RUN], sums[i][j]);
    }
    DELIVER_AND_FETCH(buffers + BUFFER_SIZE - at, remaining > 1);
  }

  WW_UNROLLED(i, DOWN) WW_UNROLLED(e, 4) WW_UNROLLED(j, ACROSS) {
    const int n = place_of(j, IS_DOUBLE ? 4 * e + quarter : 4 * quarter + e);
    store(p, tile.m + top + place_of(i, line), tile.n + first_column + n, sums[i][j][e]);
  }
}
