// mma_tiled.cu for two fp8 or two int8 operands. They are copied as 16-bit elements, so a k-tile has
// 128 columns. Each thread brings one of its scales to shared memory.
#include "mma_tile.h"
#include "quantized.h"

static_assert(BLOCK_M + BLOCK_N <= THREADS);

struct QuantizedMma : DenseMma<> {
  const Scales &scales;
  const a_scale_t *a_row;
  const b_scale_t *b_row;
  int pairs;  // of columns
  float own_scale;
  product_t products[WARP_M / 16][WARP_N / 8][4];

  // Two k-tiles' scales take turns: those of the tile's rows of A, and then of B.
  WW_FUNCTION float *slot(int k) {
    __shared__ float slots[2][THREADS];
    return slots[k / BLOCK_K % 2];
  }

  __device__ bool is_scaled(int k) const { return BLOCKWISE || k + BLOCK_K >= pairs; }

  __device__ void begin(int step, int k) {
    if (step == 0 && is_scaled(k))
      own_scale = threadIdx.x < BLOCK_M ? WW_WIDEN(A_SCALE, load_now(scale_of_column<A_BLOCK>(a_row, scales.a_layout, 2 * k)))
                                        : WW_WIDEN(B_SCALE, load_now(scale_of_column<B_BLOCK>(b_row, scales.b_layout, 2 * k)));
    if (step == STEPS - 1 && is_scaled(k)) slot(k)[threadIdx.x] = own_scale;
  }

  __device__ void multiply(Accum &accum, const Fragments &fragments, Coord warp, int step, int k) {
    WW_UNROLLED(i, WARP_M / 16) WW_UNROLLED(j, WARP_N / 8) {
      const ww_u32 *a = fragments.a[i].word, *b = fragments.b[j / 2].word + j % 2 * 2;
      mma_sync_8bit(products[i][j], a[0], a[1], a[2], a[3], b[0], b[1]);
    }
    if (step < STEPS - 1) return;
    const float *const rows = slot(k) + warp.m + threadIdx.x % WARP / 4;
    const float *const columns = slot(k) + BLOCK_M + warp.n + threadIdx.x % 4 * 2;
#define EACH_ACCUMULATOR WW_UNROLLED(i, WARP_M / 16) WW_UNROLLED(j, WARP_N / 8) WW_UNROLLED(e, 4)
#define FACTOR (rows[16 * i + e / 2 * 8] * columns[8 * j + e % 2])
    if (B_FORMAT == FP8 || is_scaled(k))  // integers are added exactly, so they can wait
      EACH_ACCUMULATOR accum[i][j][e] += products[i][j][e] * (BLOCKWISE ? FACTOR : 1), products[i][j][e] = 0;
    if (!BLOCKWISE && is_scaled(k)) EACH_ACCUMULATOR accum[i][j][e] *= FACTOR;
  }
};

WW_KERNEL(THREADS)
void gemm_quantized_mma(const input_t *a, ww_i64 a_row_bytes, const input_t *b, ww_i64 b_row_bytes, int M, int N, int K,
                        int out_aligned, SCALE_PARAMETERS, EPILOGUE_PARAMETERS) {
  OPEN_EPILOGUE(epilogue, M, N);
  OPEN_SCALES(scales);
  const Coord tile = tile_of_block(ww_block(), M, N);
  const int pairs = WW_CEIL_DIV(K, 2), b_row = b_row_of(max((int)threadIdx.x - BLOCK_M, 0), tile.n, N);
  const QuantizedMma mma = {{}, scales, a_scales + grid_row(a_scales_layout, min(tile.m + (int)threadIdx.x, M - 1)),
                            b_scales + grid_row(b_scales_layout, b_row), pairs};
  const auto copy = [&](ww_u32 buffer, int k) {
    copy_a(buffer, a, a_row_bytes / 2, M, pairs, tile.m, k);
    copy_b(buffer, b, b_row_bytes / 2, N, pairs, tile.n, k);
  };
  compute_tile(tile, pairs, copy, epilogue, out_aligned, mma);
}
