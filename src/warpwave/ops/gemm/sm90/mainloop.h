// Mainloops: what a stage holds, how the producers load it, and which instruction consumes it.
#pragma once
#include "../elements.h"
#include "pipeline.h"
#include "scheduler.h"

typedef struct {
  ww_i64 b_row_stride;  // in 16-bit elements
  int K, stages;        // K counts BLOCK_K for each k-tile, whatever a quantised one holds
  int early_k_tiles;    // of the weights, which are loaded before the PDL wait if `reads_early`
  int pdl_trigger;      // the k-tiles before a CTA's last load at which the next launch may start
  int weights_are_a;    // and not B
  int streams_weights;  // whether they are read once, and are too large to stay in L2
  int up_row;           // the first of a gated B's up rows
  int a_batch_step, b_batch_step;  // 0 for an operand that the whole batch shares, else 1
} MainloopParams;

#define MAINLOOP_PARAMETERS                                                           \
  const __grid_constant__ TensorMap a_map, const __grid_constant__ TensorMap b_map, \
      const input_t *b, int reads_early, MainloopParams mainloop_params
#define MAINLOOP_ARGUMENTS a_map, b_map, b, reads_early, mainloop_params

struct TmaOperands {
  static constexpr int PRODUCER_WARPS = 2, PRODUCERS = 2;  // a thread of each warp loads one operand
  static constexpr bool IS_QUANTIZED = false;              // if it is, a third warp loads the scales

  const TensorMap &a_map, &b_map;
  const input_t *b;
  int reads_early;
  MainloopParams params;

  __device__ bool is_weights(bool is_a) const { return is_a == (bool)params.weights_are_a; }
  __device__ int early_k_tiles(bool is_a) const { return reads_early && is_weights(is_a) ? params.early_k_tiles : 0; }

  __device__ TmaOptions options(bool is_a, ww_u16 multicast) const {
    return {multicast, params.streams_weights && is_weights(is_a)};
  }

  __device__ void prefetch_map(bool is_a) const {
    if (elect_one_lane()) tma_prefetch_map(is_a ? a_map : b_map);
  }
};

// One producer thread. The CTAs that share its operand each load a part, and multicast it.
struct OperandLoader {
  Producer producer;
  bool is_a;
  int part;  // the first row that this CTA loads or, of an MN-major operand, the first k
  TmaOptions options;

  // Or the compiler would put this work off until the first load.
  __device__ void compute_now(int row) const {
    asm volatile("" ::"r"(row), "r"(part), "r"(producer.offset), "r"(producer.bytes), "h"(options.ctas),
                 "r"((int)options.evicts_first));
  }
};

// A stage holds TILE_M rows of A, and then TILE_N rows of B. Each warpgroup takes 64 rows of A. A gated
// B has its gate rows in the first half and its up rows in the second, so one lane holds both.
template <MmaType TYPE, int TILE_M, int TILE_N, bool TRANS_A = false, bool TRANS_B = false,
          bool IS_BATCHED = false, bool IS_GATED = false>
struct TmaMainloop : TmaOperands {
  typedef Consumer<TYPE, TILE_N, TRANS_A, TRANS_B> Mma;
  static constexpr int WARPS = TILE_M / 16, MMA_COLUMNS = TILE_N;
  static constexpr int A_BYTES = TILE_M * ROW_BYTES, B_BYTES = TILE_N * ROW_BYTES;
  static constexpr int STAGE_BYTES = A_BYTES + B_BYTES;

  // `rows` are those of a tile in the result, and this CTA is `rank` among the 2^bits that share them.
  __device__ OperandLoader loader(Pipeline pipeline, bool is_a, int rows, int rank, int bits,
                                  ww_u16 multicast) const {
    const int part = rank * (is_mn_major(is_a) ? BLOCK_K : rows) >> bits;
    const int bytes = rows * ROW_BYTES * (IS_GATED && !is_a ? 2 : 1);
    return {{pipeline, (is_a ? 0 : A_BYTES) + part * ROW_BYTES, bytes}, is_a, part, options(is_a, multicast)};
  }

  __device__ __forceinline__ void load(OperandLoader &loader, int item, int row, int first_k_tile,
                                       int end_k_tile) const {
    const bool is_a = loader.is_a;
    const TensorMap &map = is_a ? a_map : b_map;
    item *= is_a ? params.a_batch_step : params.b_batch_step;
    const int boxes = is_mn_major(is_a) ? (is_a ? TILE_M : TILE_N) / BOX_ROWS : 0;
    loader.producer.fill(first_k_tile, end_k_tile, [&](ww_u32 to, int k, ww_u32 full) {
      const auto copy = [&](ww_u32 box, int inner, int outer) {
        if constexpr (IS_BATCHED) tma_load(box, map, {inner, outer, item}, full, loader.options);
        else tma_load(box, map, {inner, outer}, full, loader.options);
      };
      if (!boxes) copy(to, k, row + loader.part);
      if (IS_GATED && !is_a) copy(to + B_BYTES / 2, k, params.up_row + row + loader.part);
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
struct SwappedMainloop : TmaOperands {
  typedef Consumer<TYPE, TILE_M, TRANS_B> Mma;
  static constexpr int WARPS = 4 * GROUPS, MMA_COLUMNS = TILE_M;

  WW_FUNCTION int b_bytes(int tile_n) { return tile_n * ROW_BYTES * (IS_GATED ? 2 : 1); }
  WW_FUNCTION int stage_bytes(int tile_n) { return b_bytes(tile_n) + TILE_M * ROW_BYTES; }

  __device__ OperandLoader loader(Pipeline pipeline, bool is_a, int tile_m, int tile_n) const {
    const int offset = is_a ? b_bytes(tile_n) : 0, bytes = is_a ? tile_m * ROW_BYTES : b_bytes(tile_n);
    return {{pipeline, offset, bytes}, is_a, 0, options(is_a, 0)};
  }

  __device__ __forceinline__ void load(OperandLoader &loader, int row, int first_k_tile,
                                       int end_k_tile) const {
    const TensorMap &map = loader.is_a ? a_map : b_map;
    loader.producer.fill(first_k_tile, end_k_tile, [&](ww_u32 to, int k, ww_u32 full) {
      if (loader.is_a || !(IS_GATED || TRANS_B)) tma_load(to, map, {k, row}, full, loader.options);
      else if (IS_GATED) tma_load(to, map, {k, 0, 0, row / 8}, full, loader.options);
      else WW_UNROLLED(box, GROUPS) tma_load(to + box * BOX_BYTES, map, {row + box * BOX_ROWS, k}, full, loader.options);
    });
  }

  // Starts the trip to DRAM for the `share`-th of these rows of B, while TMA still fetches its descriptor.
  __device__ void prefetch(Span rows, ww_i64 share, int k) const {
    if (!TRANS_B && !reads_early && share < rows.size && k < params.K)
      prefetch_to_l2(b + (rows.first + share) * params.b_row_stride + k);
  }

  __device__ Mma consumer(Pipeline pipeline, int warp, int tile_n, int rank) const {
    return Mma(pipeline, warp / 4 * 64 * ROW_BYTES, b_bytes(tile_n), 1, rank);
  }
};
