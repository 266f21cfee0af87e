// Implicit GEMM on Hopper: the persistent GEMM, with a mainloop whose TMA gathers A from the image.
#include "../gemm/sm90/persistent.h"
#include "im2col.h"

struct Im2colMainloop : TmaMainloop<MmaType::INPUT, BLOCK_M, BLOCK_N> {
  Im2colParams image;

  __device__ __forceinline__ void load(OperandLoader &loader, int, int first_row, int first_k_tile,
                                       int end_k_tile) const {
    load_im2col(loader, loader.is_a ? a_map : b_map, image, first_row + loader.part, first_k_tile, end_k_tile);
  }
};

PERSISTENT_KERNEL(Im2colMainloop)
void conv_wgmma(MAINLOOP_PARAMETERS, Im2colParams image, PersistentSchedule schedule, int out_aligned,
                EPILOGUE_PARAMETERS) {
  OPEN_EPILOGUE(e, schedule.M, schedule.N);
  OverlappedEpilogue<BLOCK_N> epilogue(e, layout, out_aligned);
  persistent_gemm(Im2colMainloop{{{MAINLOOP_ARGUMENTS}}, image}, PersistentScheduler<>{schedule}, epilogue);
}
