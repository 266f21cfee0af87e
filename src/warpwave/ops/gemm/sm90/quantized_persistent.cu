// wgmma_persistent.cu for two fp8 or two int8 operands. With BLOCKWISE scales, tiles start at
// multiples of UNIT rows of B, and so many share a scale.
#include "persistent.h"
#include "promoting.h"

typedef TmaMainloop<MmaType::INPUT, BLOCK_M, BLOCK_N, false, false, false, GATED> Dense;
typedef PersistentScheduler<false, false, WW_MAX(UNIT, CONTIGUOUS_ALIGNMENT)> Scheduler;

struct Mainloop : WithScales<Dense> {
  typedef ScaleSlot<BLOCK_M, BLOCK_N / UNIT, PROMOTION_K> Slot;
  typedef PromotingConsumer<BLOCK_N, Slot, 0, Slot::B_AT, UNIT> Mma;
  static constexpr int STAGE_BYTES = Dense::STAGE_BYTES + Slot::BYTES;

  __device__ Mma consumer(Pipeline pipeline, int warp, int cluster_size) const {
    return Mma(pipeline, warp / 4 * 64 * ROW_BYTES, A_BYTES, cluster_size);
  }

  __device__ __forceinline__ void produce_scales(Pipeline pipeline, const Scheduler &scheduler, int k_tiles) const {
    cluster_wait();
    for (ww_u32 index = scheduler.first; scheduler.has(index); index += scheduler.stride) {
      const Tile tile = scheduler.tile(index);
      const Slot slot(
          scales, [&](int row) { return min(tile.rows.first + row, M - 1); },
          [&](int unit) {
            constexpr int COLUMNS = OUT_COLUMNS(BLOCK_N);
            const int row = min(unit * UNIT, BLOCK_N - 1);
            return row / COLUMNS * N + min(tile.columns.first + row % COLUMNS, N - 1);
          });
      slot.fill<8>(pipeline, 0, k_tiles);
    }
  }
};

PERSISTENT_KERNEL(Mainloop)
void gemm_quantized_persistent(MAINLOOP_PARAMETERS, SCALE_LOADER_PARAMETERS, PersistentSchedule schedule,
                               int out_aligned, EPILOGUE_PARAMETERS) {
  OPEN_EPILOGUE(e, schedule.M, schedule.N);
  OPEN_SCALE_SOURCE(scales);
  OverlappedEpilogue<BLOCK_N, false, OUT_PAIRS> epilogue(e, layout, out_aligned);
  persistent_gemm(Mainloop{{{{MAINLOOP_ARGUMENTS}}, scales, schedule.M, schedule.N}}, Scheduler{schedule}, epilogue);
}
