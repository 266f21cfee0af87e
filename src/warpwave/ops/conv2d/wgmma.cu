// The implicit product on Hopper: the persistent kernel of `linear`, whose copy engine gathers the
// rows of x from the image.
//
// A step has 64 channels at one place of the window. The engine walks from a tile's first pixel
// through rows and images, and fills the padding, and channels past the last, with zeros.
#include "../gemm/epilogue.h"
#include "../gemm/sm90/pipeline.h"

constexpr ww_u32 PLACE_STEPS = WW_CEIL_DIV(CHANNELS, STEP_K);

struct Pixels { Divisor height, width; int top, left; };  // of the result; the padding

// `row` is a pixel of the result, or a filter.
WW_FUNCTION void load_places(Producer &producer, bool is_a, Pixels pixels, ww_u32 row, int first_step,
                             int end_step) {
  const ww_u32 line = row / pixels.width, image = line / pixels.height;
  const int y = (int)(line - image * pixels.height.value) * STRIDE_Y - pixels.top;
  const int x = (int)(row - line * pixels.width.value) * STRIDE_X - pixels.left;
  producer.fill(first_step, end_step, [&](ww_u32 to, int k, ww_u32 full) {
    const ww_u32 step = (ww_u32)k / STEP_K, place = step / PLACE_STEPS;
    const int channel = step % PLACE_STEPS * STEP_K;
    if (is_a)
      tma_load_im2col(to, producer.map, {(int)image, y, x, channel}, place / WINDOW_X * DILATION_Y,
                      place % WINDOW_X * DILATION_X, full, producer.sharers);
    else if (producer.sharers)
      tma_multicast<true>(to, producer.map, place, row, channel, full, producer.sharers);
    else
      tma_load<true>(to, producer.map, place, row, channel, full);
  });
}

#define ENTRY conv_wgmma
#define MORE_PARAMETERS , Divisor out_height, Divisor out_width, int top, int left
#define LOAD_STEPS(row, first, end) load_places(producer, is_a, {out_height, out_width, top, left}, row, first, end)
#include "../gemm/sm90/wgmma_persistent.cu"
