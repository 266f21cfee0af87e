// Implicit GEMM on Hopper for few pixels: the cluster split-K GEMM, with the loads of im2col.h. With
// PLANAR, the result is a dense NCHW array.
#include "../gemm/sm90/splitk.h"
#include "im2col.h"

struct Im2colMainloop : SwappedMainloop<MmaType::INPUT, BLOCK_M, WARPGROUPS> {
  Im2colParams image;

  __device__ void prefetch(Span, ww_i64, int) const {}  // the filters' rows are padded at each tap

  __device__ __forceinline__ void load(OperandLoader &loader, int row, int first_k_tile, int end_k_tile) const {
    load_im2col(loader, loader.is_a ? a_map : b_map, image, row, first_k_tile, end_k_tile);
  }
};

// A filter's stride is the size of a plane, and each image has N planes.
struct PlanarEpilogue : TransposingEpilogue {
  using TransposingEpilogue::TransposingEpilogue;

  template <bool>
  __device__ void store(const float (&fragment)[4], Biases biases, Residuals, int row, int column) const {
    const ww_u32 plane = e.out_col_stride, m = row + threadIdx.x % 32 / 4;
    const int n = column + 2 * (threadIdx.x % 4);
    output_t *const target = e.out + ((ww_i64)(m / plane) * e.N + n) * plane + m % plane;
    WW_UNROLLED(half, 2) {
      const auto result = [&](int i) { return apply_epilogue(e, fragment[2 * half + i], 0, biases.at[half], 0); };
      // Transposed, a lane has one pixel, so each store of the warp writes runs of eight.
      const ww_u32 pair = movmatrix_trans(pack_output(result(0), result(1)));
      WW_UNROLLED(i, 2)
        store_global_if(m < end_row && n + 8 * half + i < end_column, target + (ww_i64)(8 * half + i) * plane,
                        (ww_u16)(pair >> 16 * i));
    }
  }

  template <bool, int COUNT>
  __device__ __forceinline__ void store_all(const float (&fragments)[COUNT][4], Biases biases, int row,
                                            int column) const {
    WW_UNROLLED(i, COUNT) store<false>(fragments[i], biases, {}, row + 8 * i, column);
  }
};

#if PLANAR
typedef PlanarEpilogue TileEpilogue;
#else
typedef TransposingEpilogue TileEpilogue;
#endif

WW_KERNEL_SHARING(SplitKLaunch<Im2colMainloop>::THREADS, SplitKLaunch<Im2colMainloop>::CTAS_PER_SM)
void conv_wgmma_splitk(MAINLOOP_PARAMETERS, SplitKSchedule schedule, int reduction_offset, int out_aligned,
                       EPILOGUE_PARAMETERS, Im2colParams image) {
  OPEN_EPILOGUE(e, schedule.M, schedule.N);
  splitk_gemm<Im2colMainloop, TileEpilogue>({{{MAINLOOP_ARGUMENTS}}, image}, SplitKScheduler<>{schedule}, e,
                                            out_aligned, reduction_offset);
}
