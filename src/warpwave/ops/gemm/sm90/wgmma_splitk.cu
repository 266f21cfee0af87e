// 16-bit GEMM for small and medium M on Hopper. The operands are swapped, so that a tile has up to
// BLOCK_M rows and 64 rows of B for each of its WARPGROUPS, and the CTAs of a cluster split K. B may
// be N-major.
#include "splitk.h"

typedef SwappedMainloop<MmaType::INPUT, BLOCK_M, WARPGROUPS, B_MN_MAJOR, GATED> Mainloop;

WW_KERNEL_SHARING(SplitKLaunch<Mainloop>::THREADS, SplitKLaunch<Mainloop>::CTAS_PER_SM)
void gemm_wgmma_splitk(MAINLOOP_PARAMETERS, SplitKSchedule schedule, int reduction_offset,
                       int out_aligned, EPILOGUE_PARAMETERS) {
  OPEN_EPILOGUE(e, schedule.M, schedule.N);
  splitk_gemm<Mainloop, TransposingEpilogue>({{MAINLOOP_ARGUMENTS}}, SplitKScheduler<>{schedule}, e,
                                             out_aligned, reduction_offset);
}
