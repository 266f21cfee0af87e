// The scales of a quantised mainloop. A third producer warp reads them in whatever type and layout
// they have, and leaves them as words in a slot at the end of each stage. Unless they are BLOCKWISE,
// only a tile's last stage gets any.
#pragma once
#include "../sm80/quantized.h"
#include "mainloop.h"
#include "ptx/wgmma_quantized.h"

// So many rows of A and of B, and GROUPS blocks of B's scales in a k-tile of K_TILE columns.
template <int A_COUNT, int B_COUNT, int K_TILE, int GROUPS = 1> struct ScaleSlot {
  static constexpr int B_AT = A_COUNT, OFFSETS_AT = B_AT + GROUPS * B_COUNT;
  static constexpr int BYTES = WW_CEIL_DIV(4 * (OFFSETS_AT + B_ZERO_POINTS * GROUPS * B_COUNT), 1024) * 1024;
  static constexpr int A_OWN = WW_CEIL_DIV(A_COUNT, WARP), B_OWN = WW_CEIL_DIV(B_COUNT, WARP);

  WW_FUNCTION ww_u32 *of(const Pipeline &pipeline) {
    return (ww_u32 *)(shared_memory + BARRIER_BYTES + (pipeline.stage + 1) * pipeline.stage_bytes - BYTES);
  }

  // Where a lane's share of one tile's scales starts.
  const a_scale_t *a_rows[A_OWN + !A_OWN];
  const b_scale_t *b_rows[B_OWN];
  const ww_u8 *zero_point_rows[B_OWN];

  // The functions give the operand's row for each entry of the slot.
  template <class ARow, class BRow> __device__ ScaleSlot(const Scales &s, ARow a_row, BRow b_row) {
    WW_UNROLLED(i, A_OWN) a_rows[i] = s.a + grid_row(s.a_layout, a_row(entry(i)));
    WW_UNROLLED(i, B_OWN) {
      b_rows[i] = s.b + grid_row(s.b_layout, b_row(entry(i)));
      zero_point_rows[i] = s.zero_points + grid_row(s.zero_points_layout, b_row(entry(i)));
    }
  }

  // B's are cold, and each would otherwise cost a trip to DRAM.
  __device__ void prefetch(const Scales &s, ScaleColumns columns, int first_k_tile, int end_k_tile) const {
    const ww_u32 last = column_of(columns, end_k_tile - 1, GROUPS - 1) / columns.b_block;
#pragma unroll 1
    for (ww_u32 block = column_of(columns, first_k_tile, 0) / columns.b_block;; block = min(block + 32 / (int)sizeof(b_scale_t), last)) {
      WW_UNROLLED(i, B_OWN) {
        prefetch_to_l2(b_rows[i] + block * s.b_layout.col_stride);
        if (B_ZERO_POINTS) prefetch_to_l2(zero_point_rows[i] + block * s.zero_points_layout.col_stride);
      }
      if (block == last) break;
    }
  }

  // The loads of BATCH k-tiles are in flight at once.
  template <int BATCH>
  __device__ __forceinline__ void fill(Pipeline &pipeline, const Scales &s, ScaleColumns columns, int first_k_tile,
                                       int end_k_tile) const {
    if constexpr (BLOCKWISE) {
#pragma unroll 1
      for (int k_tile = first_k_tile; k_tile < end_k_tile; k_tile += BATCH) {
        Loaded loaded[BATCH];
        WW_UNROLLED(i, BATCH) loaded[i] = load(s, columns, min(k_tile + i, end_k_tile - 1));
        WW_UNROLLED(i, BATCH) if (k_tile + i < end_k_tile) hand_over(pipeline, &loaded[i]);
      }
    } else {
      const Loaded loaded = load(s, columns, 0);
#pragma unroll 1
      for (int k_tile = first_k_tile + 1; k_tile < end_k_tile; ++k_tile) hand_over(pipeline, nullptr);
      hand_over(pipeline, &loaded);
    }
  }

 private:
  struct Loaded {
    a_scale_t a[A_OWN + !A_OWN];
    b_scale_t b[GROUPS][B_OWN];
    ww_u8 zero_points[GROUPS][B_OWN];
  };

  WW_FUNCTION int entry(int i) { return WARP * i + threadIdx.x % WARP; }
  WW_FUNCTION ww_u32 column_of(ScaleColumns columns, int k_tile, int group) {
    return BLOCKWISE ? min(k_tile * K_TILE + group * (K_TILE / GROUPS), columns.K - 1) : 0;
  }

  __device__ __forceinline__ Loaded load(const Scales &s, ScaleColumns columns, int k_tile) const {
    Loaded loaded;
    WW_UNROLLED(i, A_OWN) loaded.a[i] = load_now(a_rows[i] + column_of(columns, k_tile, 0) / columns.a_block * s.a_layout.col_stride);
    WW_UNROLLED(group, GROUPS) WW_UNROLLED(i, B_OWN) {
      const ww_u32 block = column_of(columns, k_tile, group) / columns.b_block;
      loaded.b[group][i] = load_now(b_rows[i] + block * s.b_layout.col_stride);
      if (B_ZERO_POINTS) loaded.zero_points[group][i] = load_now(zero_point_rows[i] + block * s.zero_points_layout.col_stride);
    }
    return loaded;
  }

  WW_FUNCTION void hand_over(Pipeline &pipeline, const Loaded *loaded) {
    mbarrier_wait(pipeline.barrier(EMPTY), pipeline.phase ^ 1);
    if (loaded) {
      ww_u32 *const slot = of(pipeline);
      WW_UNROLLED(i, A_OWN) if (entry(i) < A_COUNT) slot[entry(i)] = ww_bits(WW_WIDEN(A_SCALE, loaded->a[i]));
      WW_UNROLLED(group, GROUPS) WW_UNROLLED(i, B_OWN) if (entry(i) < B_COUNT) {
        slot[B_AT + group * B_COUNT + entry(i)] = WeightScale::word_of(loaded->b[group][i]);
        if (B_ZERO_POINTS) slot[OFFSETS_AT + group * B_COUNT + entry(i)] = WeightScale::offsets_of(loaded->zero_points[group][i]);
      }
    }
    __syncwarp();
    mbarrier_arrive_if(threadIdx.x % WARP == 0, pipeline.barrier(FULL));
    pipeline.advance();
  }
};

// What a quantised mainloop adds to the `Dense` one whose loads it shares.
template <class Dense> struct WithScales : Dense {
  static constexpr int PRODUCER_WARPS = 3, PRODUCERS = 3;
  static constexpr bool IS_QUANTIZED = true;

  const Scales &scales;
  ScaleColumns columns;
  int M, N;  // of the result
};

// The same where the operands are swapped, so that the instruction's rows are rows of B.
template <class Dense, int K_TILE, int GROUPS> struct SwappedWithScales : WithScales<Dense> {
  typedef ScaleSlot<IS_WEIGHT_ONLY ? 0 : Dense::MMA_COLUMNS, 16 * Dense::WARPS, K_TILE, GROUPS> Slot;

  template <class Wait> __device__ __forceinline__ void produce_scales(Pipeline pipeline, SplitKPart part, Wait wait_for_barriers) const {
    const Slot slot(
        this->scales, [&](int row) { return min(part.tile.rows.first + row, this->M - 1); },
        [&](int row) {  // as the tensor map interleaves a gated B
          const int column = part.tile.columns.first + (GATED ? row / 16 * 8 + row % 8 : row);
          return (GATED && row & 8 ? this->N : 0) + min(column, this->N - 1);
        });
    wait_for_barriers();
    slot.prefetch(this->scales, this->columns, part.first_k_tile, part.end_k_tile);
    pdl_wait();
    constexpr int BATCH = WW_MAX(24 / (Slot::A_OWN + Slot::B_OWN * GROUPS * (1 + B_ZERO_POINTS)), 1);
    slot.template fill<WW_MIN(BATCH, 8)>(pipeline, this->scales, this->columns, part.first_k_tile, part.end_k_tile);
  }
};

// A consumer warp's walk through the stages. It reads shared memory itself, so each warp releases a stage.
struct StageReader {
  static constexpr int RELEASES = 4;

  Pipeline pipeline;
  ww_u32 empty;  // the first stage's barrier, in the CTA that this lane reports to
  bool reports;

  __device__ StageReader(Pipeline pipeline, int loading_ctas, int first_rank)
      : pipeline(pipeline), reports(threadIdx.x % WARP < loading_ctas) {
    empty = map_to_cta(shared_start() + EMPTY, first_rank + (reports ? threadIdx.x % WARP : 0));
  }

  // Returns what to add to a descriptor of the first stage.
  __device__ ww_u32 acquire() const {
    mbarrier_wait(pipeline.barrier(FULL), pipeline.phase);
    return pipeline.stage * (pipeline.stage_bytes / 16);
  }

  __device__ void release(int stage, bool wanted = true) const {
    __syncwarp();
    mbarrier_arrive_if(reports && wanted, empty + BARRIER_PAIR * stage);
  }
};
