// 16-bit GEMM for large M on Hopper, in tiles of up to BLOCK_M by BLOCK_N. A cluster works on
// neighbouring tiles and multicasts what they share. Either operand may be MN-major, and the tiles
// may be those of a batch. With SWAPPED, the result is stored transposed.
#include "persistent.h"

typedef TmaMainloop<MmaType::INPUT, BLOCK_M, BLOCK_N, A_MN_MAJOR, B_MN_MAJOR, BATCHED, GATED> Mainloop;

PERSISTENT_KERNEL(Mainloop)
void gemm_wgmma_persistent(MAINLOOP_PARAMETERS, PersistentSchedule schedule, int out_aligned,
                           EPILOGUE_PARAMETERS) {
  OPEN_EPILOGUE(e, schedule.M, schedule.N);
  OverlappedEpilogue<BLOCK_N, RESIDUAL_PAIRS, OUT_PAIRS, SWAPPED> epilogue(e, layout, out_aligned);
  persistent_gemm(Mainloop{{MAINLOOP_ARGUMENTS}}, PersistentScheduler<BATCHED, A_MN_MAJOR || SWAPPED>{schedule}, epilogue);
}
