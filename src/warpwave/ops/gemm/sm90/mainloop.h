// Mainloops: what a stage holds, how the producers load it, and which instruction consumes it.
#pragma once
#include "../elements.h"
#include "pipeline.h"
#include "scheduler.h"

typedef struct {
  ww_i64 b_row_stride;
  int K, stages;
  int pdl_trigger;  // the k-tiles before a CTA's last load at which the next launch may start
  int up_row;       // the first of a gated B's up rows
  int a_batch_step, b_batch_step;  // 0 for an operand that the whole batch shares, else 1
} MainloopParams;

// `prefetch_bytes` of each row of B go to L2 while the kernel before this one still runs.
#define MAINLOOP_PARAMETERS                                                           \
  const __grid_constant__ TensorMap a_map, const __grid_constant__ TensorMap b_map, \
      const input_t *b, int prefetch_bytes, MainloopParams mainloop_params
#define MAINLOOP_ARGUMENTS a_map, b_map, b, prefetch_bytes, mainloop_params

template <bool IS_GATED> struct TmaOperands {
  const TensorMap &a_map, &b_map;
  const input_t *b;
  int prefetch_bytes;
  MainloopParams params;

  __device__ void prefetch_maps() const {
    tma_prefetch_map(b_map);
    tma_prefetch_map(a_map);
  }

  // What the result's column n needs of B.
  __device__ void prefetch_b(ww_i64 n, int k, int bytes) const {
    bulk_prefetch_to_l2(b + n * params.b_row_stride + k, bytes);
    if (IS_GATED) bulk_prefetch_to_l2(b + (params.up_row + n) * params.b_row_stride + k, bytes);
  }
};

// One producer thread. The CTAs that share its operand each load a part, and multicast it.
struct OperandLoader {
  Producer producer;
  bool is_a;
  int part;          // the first row that this CTA loads or, of an MN-major operand, the first k
  ww_u16 multicast;  // as tma_load takes it
};

// A stage holds TILE_M rows of A, and then TILE_N rows of B. Each warpgroup takes 64 rows of A. A gated
// B has its gate rows in the first half and its up rows in the second, so one lane holds both.
template <MmaType TYPE, int TILE_M, int TILE_N, bool TRANS_A = false, bool TRANS_B = false,
          bool IS_BATCHED = false, bool IS_GATED = false>
struct TmaMainloop : TmaOperands<IS_GATED> {
  typedef Consumer<TYPE, TILE_N, TRANS_A, TRANS_B> Mma;
  static constexpr int WARPS = TILE_M / 16, MMA_COLUMNS = TILE_N;
  static constexpr int A_BYTES = TILE_M * ROW_BYTES, B_BYTES = TILE_N * ROW_BYTES;
  static constexpr int STAGE_BYTES = A_BYTES + B_BYTES;

  // `rows` are those of a tile in the result, and this CTA is `rank` among the 2^bits that share them.
  __device__ OperandLoader loader(Pipeline pipeline, bool is_a, int rows, int rank, int bits,
                                  ww_u16 multicast) const {
    const int part = rank * (is_mn_major(is_a) ? BLOCK_K : rows) >> bits;
    const int bytes = rows * ROW_BYTES * (IS_GATED && !is_a ? 2 : 1);
    return {{pipeline, (is_a ? 0 : A_BYTES) + part * ROW_BYTES, bytes}, is_a, part, multicast};
  }

  __device__ __forceinline__ void load(OperandLoader &loader, int item, int row, int first_k_tile,
                                       int end_k_tile) const {
    const bool is_a = loader.is_a;
    const TensorMap &map = is_a ? this->a_map : this->b_map;
    item *= is_a ? this->params.a_batch_step : this->params.b_batch_step;
    const int boxes = is_mn_major(is_a) ? (is_a ? TILE_M : TILE_N) / BOX_ROWS : 0;
    loader.producer.fill(first_k_tile, end_k_tile, [&](ww_u32 to, int k, ww_u32 full) {
      const auto copy = [&](ww_u32 box, int inner, int outer) {
        if constexpr (IS_BATCHED) tma_load(box, map, {inner, outer, item}, full, loader.multicast);
        else tma_load(box, map, {inner, outer}, full, loader.multicast);
      };
      if (!boxes) copy(to, k, row + loader.part);
      if (IS_GATED && !is_a) copy(to + B_BYTES / 2, k, this->params.up_row + row + loader.part);
#pragma unroll 1
      for (int box = 0; box < boxes; ++box) copy(to + box * BOX_BYTES, row + box * BOX_ROWS, k + loader.part);
    });
  }

  __device__ Mma consumer(Pipeline pipeline, int warp, int cluster_size) const {
    return Mma(pipeline, warp / 4 * 64 * ROW_BYTES, A_BYTES, cluster_size, 0);
  }

 private:
  WW_FUNCTION bool is_mn_major(bool is_a) { return is_a ? TRANS_A : TRANS_B; }
};

// With swapped operands, B fills the instruction's 64 rows and A its TILE_M columns, so a small M
// wastes nothing. A stage holds the rows of B that a tile has, and then A. The instruction reads on
// past the rows that were loaded, into accumulators that are dropped.
//
// The tensor map of a gated B interleaves groups of 8 gate rows and 8 up rows, so one lane holds both.
// An N-major B comes in one box for each warpgroup.
template <MmaType TYPE, int TILE_M, int GROUPS, bool TRANS_B = false, bool IS_GATED = false>
struct SwappedMainloop : TmaOperands<IS_GATED> {
  typedef Consumer<TYPE, TILE_M, TRANS_B> Mma;
  static constexpr int WARPS = 4 * GROUPS, MMA_COLUMNS = TILE_M;

  WW_FUNCTION int b_bytes(int tile_n) { return tile_n * ROW_BYTES * (IS_GATED ? 2 : 1); }
  WW_FUNCTION int stage_bytes(int tile_n) { return b_bytes(tile_n) + TILE_M * ROW_BYTES; }

  __device__ OperandLoader loader(Pipeline pipeline, bool is_a, int tile_m, int tile_n) const {
    const int offset = is_a ? b_bytes(tile_n) : 0, bytes = is_a ? tile_m * ROW_BYTES : b_bytes(tile_n);
    return {{pipeline, offset, bytes}, is_a, 0, 0};
  }

  __device__ __forceinline__ void load(OperandLoader &loader, int row, int first_k_tile,
                                       int end_k_tile) const {
    const TensorMap &map = loader.is_a ? this->a_map : this->b_map;
    loader.producer.fill(first_k_tile, end_k_tile, [&](ww_u32 to, int k, ww_u32 full) {
      if (loader.is_a || !(IS_GATED || TRANS_B)) tma_load(to, map, {k, row}, full, 0);
      else if (IS_GATED) tma_load(to, map, {k, 0, 0, row / 8}, full, 0);
      else WW_UNROLLED(box, GROUPS) tma_load(to + box * BOX_BYTES, map, {row + box * BOX_ROWS, k}, full, 0);
    });
  }

  // Of `bytes` in each of these rows of B from `k` on, the `share`-th row or box.
  __device__ void prefetch(Span rows, ww_i64 share, int k, int bytes) const {
    if (!TRANS_B) {
      if (share < rows.size && bytes) this->prefetch_b(rows.first + share, k, bytes);
    } else if (share / GROUPS * ROW_BYTES < bytes) {
      tma_prefetch(this->b_map, rows.first + share % GROUPS * BOX_ROWS, k + share / GROUPS * BLOCK_K);
    }
  }

  __device__ Mma consumer(Pipeline pipeline, int warp, int tile_n, int rank) const {
    return Mma(pipeline, warp / 4 * 64 * ROW_BYTES, b_bytes(tile_n), 1, rank);
  }
};
