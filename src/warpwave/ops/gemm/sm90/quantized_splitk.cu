// wgmma_splitk.cu for two fp8 or two int8 operands.
#include "promoting.h"
#include "splitk.h"

typedef SwappedMainloop<MmaType::INPUT, BLOCK_M, WARPGROUPS, false, GATED> Dense;

struct Mainloop : SwappedWithScales<Dense, PROMOTION_K, 1> {
  typedef PromotingConsumer<BLOCK_M, Slot, Slot::B_AT, 0, 1> Mma;

  WW_FUNCTION int stage_bytes(int tile_n) { return Dense::stage_bytes(tile_n) + Slot::BYTES; }

  __device__ Mma consumer(Pipeline pipeline, int warp, int tile_n, int) const {
    return Mma(pipeline, warp / 4 * 64 * ROW_BYTES, b_bytes(tile_n), 1);
  }
};

WW_KERNEL_SHARING(SplitKLaunch<Mainloop>::THREADS, CTAS)
void gemm_quantized_splitk(MAINLOOP_PARAMETERS, SCALE_LOADER_PARAMETERS, SplitKSchedule schedule,
                           int reduction_offset, int out_aligned, EPILOGUE_PARAMETERS) {
  OPEN_EPILOGUE(e, schedule.M, schedule.N);
  OPEN_SCALE_SOURCE(scales);
  const Mainloop mainloop = {{{{{MAINLOOP_ARGUMENTS}}, scales, schedule.M, schedule.N}}};
  splitk_gemm<Mainloop, TransposingEpilogue>(mainloop, SplitKScheduler<>{schedule}, e, out_aligned, reduction_offset);
}
