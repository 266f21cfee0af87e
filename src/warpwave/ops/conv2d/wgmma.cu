// Implicit GEMM on Hopper: the persistent GEMM, with a mainloop whose TMA gathers A from the image.
//
// A k-tile has 64 channels at one tap of the window. In im2col mode TMA walks from a tile's first
// pixel through rows and images, and fills the padding, and channels past the last, with zeros.
#include "../gemm/sm90/persistent.h"

constexpr ww_u32 TAP_K_TILES = WW_CEIL_DIV(CHANNELS, BLOCK_K);

typedef struct {
  Divisor out_height, out_width;
  int top, left;  // the padding
} Im2colParams;

struct Im2colMainloop : TmaMainloop<MmaType::INPUT, BLOCK_M, BLOCK_N> {
  Im2colParams image;

  // `row` is a pixel of the result, or a filter. B's tensor map has an axis for the taps.
  __device__ __forceinline__ void load(OperandLoader &loader, int, int first_row, int first_k_tile,
                                       int end_k_tile) const {
    const ww_u32 row = first_row + loader.part, line = row / image.out_width, item = line / image.out_height;
    const int y = (int)(line - item * image.out_height.value) * STRIDE_Y - image.top;
    const int x = (int)(row - line * image.out_width.value) * STRIDE_X - image.left;
    const TensorMap &map = loader.is_a ? a_map : b_map;
    loader.producer.fill(first_k_tile, end_k_tile, [&](ww_u32 to, int k, ww_u32 full) {
      const ww_u32 k_tile = (ww_u32)k / BLOCK_K, tap = k_tile / TAP_K_TILES;
      const int channel = k_tile % TAP_K_TILES * BLOCK_K;
      if (loader.is_a)
        tma_load_im2col(to, map, {channel, x, y, (int)item}, tap / WINDOW_X * DILATION_Y,
                        tap % WINDOW_X * DILATION_X, full, loader.multicast);
      else
        tma_load(to, map, {channel, (int)row, (int)tap}, full, loader.multicast);
    });
  }
};

PERSISTENT_KERNEL(Im2colMainloop)
void conv_wgmma(MAINLOOP_PARAMETERS, Im2colParams image, PersistentSchedule schedule, int out_aligned,
                EPILOGUE_PARAMETERS) {
  OPEN_EPILOGUE(e, schedule.M, schedule.N);
  OverlappedEpilogue<BLOCK_N> epilogue(e, layout, out_aligned);
  persistent_gemm(Im2colMainloop{{{MAINLOOP_ARGUMENTS}}, image}, PersistentScheduler<>{schedule}, epilogue);
}
