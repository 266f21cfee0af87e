// 16-bit products on the tensor cores of sm_80 and newer, for any number of rows.
#include "mma_tile.h"

WW_KERNEL(THREADS)
void product_mma_tiled(const input_t *x, ww_i64 x_pitch, const input_t *weight, ww_i64 weight_pitch,
                       int M, int N, int K, int out_aligned, EPILOGUE_PARAMETERS, ww_i64 x_item,
                       ww_i64 weight_item, ww_i64 out_item) {
  const int item_blocks = WW_CEIL_DIV(M, TILE_M) * WW_CEIL_DIV(N, TILE_N);
  const int item = BATCHED ? ww_block() / item_blocks : 0;
  x += item * x_item, weight += item * weight_item, out += item * out_item;
  const Corner tile = tile_of_block(ww_block() - item * item_blocks, M, N);
  const auto copy = [&](ww_u32 buffer, int k) {
    copy_slice<TILE_M>(buffer, x + tile.m * x_pitch + k, x_pitch, M - tile.m, K - k);
    copy_slice<TILE_N>(buffer + X_BYTES, weight + tile.n * weight_pitch + k, weight_pitch,
                       N - tile.n, K - k);
  };
  compute_tile(tile, M, N, K, copy, out_aligned, bias, bias_step, out, out_pitch);
}
