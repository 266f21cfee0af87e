// 16-bit GEMM on the tensor cores of sm_80 and newer, for any M, and for batches.
#include "mma_tile.h"

WW_KERNEL(THREADS)
void gemm_mma_tiled(const input_t *a, ww_i64 a_row_stride, const input_t *b, ww_i64 b_row_stride,
                    int M, int N, int K, int out_aligned, ww_i64 a_batch_stride,
                    ww_i64 b_batch_stride, EPILOGUE_PARAMETERS) {
  const int item_blocks = WW_CEIL_DIV(M, BLOCK_M) * WW_CEIL_DIV(N, OUT_COLUMNS(BLOCK_N));
  const int item = BATCHED ? ww_block() / item_blocks : 0;
  a += item * a_batch_stride, b += item * b_batch_stride;
  residual += item * layout.residual.batch[0], out += item * layout.out.batch[0];
  OPEN_EPILOGUE(epilogue, M, N);
  const Coord tile = tile_of_block(ww_block() - item * item_blocks, M, N);
  const auto copy = [&](ww_u32 buffer, int k) { copy_operands(buffer, a, a_row_stride, b, b_row_stride, M, N, K, tile, k); };
  compute_tile(tile, K, copy, epilogue, out_aligned);
}
