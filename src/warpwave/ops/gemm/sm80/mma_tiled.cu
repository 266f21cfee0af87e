// 16-bit GEMM on the tensor cores of sm_80 and newer, for any M, and for batches or groups.
#include "mma_tile.h"

// An operand's stride is that of its rows if it is K-major, and otherwise that of its columns. An item
// is one GEMM of a BATCHED call, or with SPLITS_K one part of K.
WW_KERNEL(THREADS)
void gemm_mma_tiled(const input_t *a, ww_i64 a_stride, const input_t *b, ww_i64 b_stride, int M, int N, int K,
                    int out_aligned, int split_size, ww_i64 a_item_stride, ww_i64 b_item_stride,
                    EPILOGUE_PARAMETERS GROUP_PARAMETERS) {
  const int item_blocks = WW_CEIL_DIV(M, BLOCK_M) * WW_CEIL_DIV(N, OUT_COLUMNS(BLOCK_N));
  const int item = BATCHED || SPLITS_K ? ww_block() / item_blocks : 0;
  a += item * a_item_stride, b += item * b_item_stride;
  if (BATCHED) residual += item * layout.residual.batch[0], out += item * layout.out.batch[0];
  Coord tile = tile_of_block(ww_block() - item * item_blocks, M, N);
  if (GROUPED) pdl_wait();
  OPEN_GROUPS(groups);
  ENTER_GROUP(groups, ww_block(), N, OUT_COLUMNS(BLOCK_N), tile.m, tile.n, M);
  OPEN_EPILOGUE(epilogue, M, N);
  if (SPLITS_K) K = enter_part(epilogue, item, split_size, K);
  const GatheredRows gathered(a, a_stride, groups, tile.m, M);
  const auto copy = [&](ww_u32 buffer, int k) {
    if (GROUPED) gathered.copy(buffer, M - tile.m, K, k);
    else if (A_K_MAJOR) copy_a(buffer, a, a_stride, M, K, tile.m, k);
    else copy_transposed_k_tile<BLOCK_M>(buffer, a + k * a_stride + tile.m, a_stride, M - tile.m, K - k);
    if (B_K_MAJOR) copy_b(buffer, b, b_stride, N, K, tile.n, k);
    else copy_transposed_k_tile<BLOCK_N>(buffer + A_BYTES, b + k * b_stride + tile.n, b_stride, N - tile.n, K - k);
  };
  compute_tile(tile, K, copy, epilogue, out_aligned, DenseMma<A_K_MAJOR, B_K_MAJOR>{});
}
