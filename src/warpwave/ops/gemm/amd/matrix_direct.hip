// 16-bit GEMM on AMD's matrix cores for small M, where the time is that of reading B.
//
// A block computes BLOCK_M x BLOCK_N results. Its WAVES split K, and each loads DEPTH steps at a time
// straight into the instruction's registers. Then they reduce through LDS, in a fixed order.
#include "matrix_core.h"

constexpr int MMAS_M = BLOCK_M / 16, MMAS_N = BLOCK_N / 16, STEP_K = STEP_VECTORS * VECTOR;

WW_KERNEL(WAVES * WAVE) void gemm_matrix_direct(GEMM_PARAMETERS) {
  WW_SHARED Accum partial[WAVES][MMAS_M * MMAS_N][WAVE];
  const Tile tile = tile_on_chiplet(shape, BLOCK_M, OUT_COLUMNS(BLOCK_N));
  OPEN_GEMM(p, tile.job);
  const Rows a_tile = rows_from(in_scalars(p.a + tile.m * p.a_row_stride));
  const Rows b_tile = rows_from(in_scalars(p.b + tile.n * p.b_row_stride));
  ww_u32 offsets[MMAS_M + MMAS_N];
  WW_UNROLLED(i, MMAS_M) offsets[i] = offset_of(16 * i + a_row(), p.M - tile.m, p.a_row_stride, first_vector());
  WW_UNROLLED(j, MMAS_N) offsets[MMAS_M + j] = b_offset_of(p, 16 * j + b_row(), tile.n, first_vector());

  Accum accum[MMAS_M * MMAS_N] = {};
#pragma unroll 1
  for (int k = own_wave() * DEPTH * STEP_K; k < p.K; k += WAVES * DEPTH * STEP_K) {
    Fragment fragments[DEPTH][MMAS_M + MMAS_N];
    WW_UNROLLED(step, DEPTH) WW_UNROLLED(v, LANE_VECTORS) {
      const int first = k + step * STEP_K + v * VECTOR;
      const bool exists = first + first_vector() * VECTOR < p.K;
      WW_UNROLLED(i, MMAS_M + MMAS_N)
        fragments[step][i].vectors[v] = load_vector(i < MMAS_M ? a_tile : b_tile, exists ? offsets[i] : OUTSIDE, first);
    }
    __builtin_amdgcn_sched_barrier(0);  // so that all the loads are in flight together
    WW_UNROLLED(step, DEPTH) WW_UNROLLED(i, MMAS_M) WW_UNROLLED(j, MMAS_N)
      mma(accum[i * MMAS_N + j], fragments[step][MMAS_M + j], fragments[step][i]);
  }

  WW_UNROLLED(at, MMAS_M * MMAS_N) partial[own_wave()][at][own_lane()] = accum[at];
  lds_barrier();
  for (int at = own_wave(); at < MMAS_M * MMAS_N; at += WAVES) {
    Accum total = partial[0][at][own_lane()];
    WW_UNROLLED(wave, WAVES - 1) total += partial[wave + 1][at][own_lane()];
    store_accum(p, tile.m + at / MMAS_N * 16, tile.n + at % MMAS_N * OUT_COLUMNS(16), total);
  }
}
