// The consumer for two 8-bit operands. TMA moves them as 16-bit elements, so a k-tile has 128 columns.
//
// Hopper adds fp8 products up in about 14 bits, so each k-tile has accumulators of its own, which
// are then promoted: scaled, and added to float32 ones. Another warpgroup has the tensor cores
// meanwhile. A wide tile goes in two parts of MMA_N columns, since the registers hold only one.
#pragma once
#include "scales.h"

DEFINE_WGMMA_8BIT(MMA_N)

// In the slot, the scales of the instruction's rows start at ROWS_AT, and those of its columns at
// COLUMNS_AT. SHARING columns share one of those.
template <int N, class Slot, int ROWS_AT, int COLUMNS_AT, int SHARING> struct PromotingConsumer : StageReader {
  typedef float Accum[N / 8][4];
  static constexpr int PARTS = N / MMA_N, GROUPS = MMA_N / 8;

  ww_u32 desc_a, desc_b;

  __device__ PromotingConsumer(Pipeline pipeline, int a_offset, int b_offset, int loading_ctas)
      : StageReader(pipeline, loading_ctas),
        desc_a(wgmma_descriptor(shared_start() + BARRIER_BYTES + a_offset, false)),
        desc_b(wgmma_descriptor(shared_start() + BARRIER_BYTES + b_offset, false)) {}

  __device__ __forceinline__ void multiply(Accum &accum, int first, int end) {
    if constexpr (B_FORMAT == INT8 && !BLOCKWISE) add_exactly(accum, end - first);
    else add_promoting(accum, end - first);
    if (!BLOCKWISE) {
      const float *const slot = (const float *)Slot::of(pipeline);
      WW_UNROLLED(group, N / 8) WW_UNROLLED(e, 4) accum[group][e] *= row_scale(slot, e) * column_scale(slot, group, e);
    }
    release(pipeline.stage);
    pipeline.advance();
  }

 private:
  WW_FUNCTION float row_scale(const float *slot, int e) {
    return slot[ROWS_AT + threadIdx.x / WARP * 16 + threadIdx.x % WARP / 4 + e / 2 * 8];
  }

  WW_FUNCTION float column_scale(const float *slot, int group, int e) {
    if (SHARING > 1) return slot[COLUMNS_AT + 8 * group / SHARING];
    const float2 pair = ((const float2 *)(slot + COLUMNS_AT))[4 * group + threadIdx.x % 4];
    return e % 2 ? pair.y : pair.x;
  }

  __device__ __forceinline__ void start_mmas(product_t (&products)[GROUPS][4], ww_u32 along, int part, bool add) const {
    wgmma_fence_operand(products);
    wgmma_fence();
    WW_UNROLLED(k, 4)
      wgmma_8bit(products, desc_a + along + 2 * k, desc_b + along + part * MMA_N * ROW_BYTES / 16 + 2 * k, add || k > 0);
    wgmma_commit();
    wgmma_fence_operand(products);
  }

  // These two end on the last stage, without releasing it.
  __device__ __forceinline__ void add_exactly(Accum &accum, int k_tiles) {
    product_t products[GROUPS][4];
    start_mmas(products, acquire(), 0, false);
#pragma unroll 2
    while (--k_tiles) {
      const int previous = pipeline.stage;
      pipeline.advance();
      start_mmas(products, acquire(), 0, true);
      wgmma_wait_for_all_but_last();
      release(previous);
    }
    wgmma_wait(products);
    WW_UNROLLED(group, GROUPS) WW_UNROLLED(e, 4) accum[group][e] = products[group][e];
  }

  __device__ __forceinline__ void add_promoting(Accum &accum, int k_tiles) {
    constexpr bool READS_AHEAD = BLOCKWISE && (SHARING > 1 || N <= 32);  // if so, there are few enough for the registers
    WW_UNROLLED(group, N / 8) WW_UNROLLED(e, 4) accum[group][e] = 0;
    product_t products[GROUPS][4];
#pragma unroll 1
    while (true) {
      const ww_u32 along = acquire();
      const float *const slot = (const float *)Slot::of(pipeline);
      --k_tiles;
      WW_UNROLLED(part, PARTS) {
        start_mmas(products, along, part, false);
        const float rows[2] = {BLOCKWISE ? row_scale(slot, 0) : 1, BLOCKWISE ? row_scale(slot, 2) : 1};
        float factors[GROUPS][4];
        if (READS_AHEAD) WW_UNROLLED(group, GROUPS) WW_UNROLLED(e, 4)
          factors[group][e] = rows[e / 2] * column_scale(slot, part * GROUPS + group, e);
        wgmma_wait(products);
        if (part == PARTS - 1 && (READS_AHEAD || !BLOCKWISE)) release(pipeline.stage, k_tiles);
        WW_UNROLLED(group, GROUPS) WW_UNROLLED(e, 4) {
          const float factor = !BLOCKWISE ? 1 : READS_AHEAD ? factors[group][e] : rows[e / 2] * column_scale(slot, group, e);
          accum[part * GROUPS + group][e] += products[group][e] * factor;
        }
      }
      if (!k_tiles) break;
      if (BLOCKWISE && !READS_AHEAD) release(pipeline.stage);
      pipeline.advance();
    }
  }
};
