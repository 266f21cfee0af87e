// 16-bit products on AMD's matrix cores, for few rows, where all that counts is reading the weights.
//
// A block computes TILE_M x TILE_N results. Its WAVES take stretches of K in turns, and load DEPTH
// steps at a time straight into the instruction's registers. Then they add up through LDS, in order.
#include "matrix_core.h"

constexpr int DOWN = TILE_M / 16, ACROSS = TILE_N / 16, STEP_K = STEP_VECTORS * VECTOR;

WW_KERNEL(WAVES * WAVE) void product_matrix_direct(PRODUCT_PARAMETERS) {
  WW_SHARED Sums partial[WAVES][DOWN * ACROSS][WAVE];
  const Tile tile = tile_on_chiplet(shape, TILE_M, TILE_N);
  OPEN_PRODUCT(p, tile.job);
  const Rows xs = rows_from(in_scalars(p.x + tile.m * p.x_pitch));
  const Rows weights = rows_from(in_scalars(p.weight + tile.n * p.weight_pitch));
  ww_u32 offsets[DOWN + ACROSS];
  WW_UNROLLED(i, DOWN) offsets[i] = offset_of(16 * i + x_row(), p.M - tile.m, p.x_pitch, first_vector());
  WW_UNROLLED(j, ACROSS) offsets[DOWN + j] = offset_of(16 * j + weight_row(), p.N - tile.n, p.weight_pitch, first_vector());

  Sums sums[DOWN * ACROSS] = {};
#pragma unroll 1
  for (int k = own_wave() * DEPTH * STEP_K; k < p.K; k += WAVES * DEPTH * STEP_K) {
    Fragment fragments[DEPTH][DOWN + ACROSS];
    WW_UNROLLED(step, DEPTH) WW_UNROLLED(v, LANE_VECTORS) {
      const int first = k + step * STEP_K + v * VECTOR;
      const bool exists = first + first_vector() * VECTOR < p.K;
      WW_UNROLLED(i, DOWN + ACROSS)
        fragments[step][i].vectors[v] = load_vector(i < DOWN ? xs : weights, exists ? offsets[i] : OUTSIDE, first);
    }
    __builtin_amdgcn_sched_barrier(0);  // so that all the loads are under way together
    WW_UNROLLED(step, DEPTH) WW_UNROLLED(i, DOWN) WW_UNROLLED(j, ACROSS)
      multiply_add(sums[i * ACROSS + j], fragments[step][DOWN + j], fragments[step][i]);
  }

  WW_UNROLLED(at, DOWN * ACROSS) partial[own_wave()][at][own_lane()] = sums[at];
  lds_barrier();
  for (int at = own_wave(); at < DOWN * ACROSS; at += WAVES) {
    Sums total = partial[0][at][own_lane()];
    WW_UNROLLED(wave, WAVES - 1) total += partial[wave + 1][at][own_lane()];
    store_sums(p, tile.m + at / ACROSS * 16, tile.n + at % ACROSS * 16, total);
  }
}
