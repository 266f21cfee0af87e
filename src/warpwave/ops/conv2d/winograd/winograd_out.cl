// Transforms the products back. A thread has one filter of one tile.
#include "transforms.h"

WW_FUNCTION float by_definition(WW_GLOBAL const float *x, WW_GLOBAL const float *weight, Conv c, int channels,
                                int top, int left) {
  float sum = 0;
#pragma unroll 1
  for (int tap = 0; tap < WINDOW * WINDOW; ++tap) {
    const int i = tap / WINDOW, j = tap % WINDOW;
    const bool is_inside = (ww_u32)(top + i) < (ww_u32)c.height && (ww_u32)(left + j) < (ww_u32)c.width;
#pragma unroll 1
    for (int channel = 0; channel < channels; ++channel)
      sum = ww_fma(is_inside ? x[OFFSET(c.x, 0, channel, top + i, left + j)] : 0,
                   weight[OFFSET(c.weight, 0, channel, i, j)], sum);
  }
  return sum;
}

WW_KERNEL(THREADS)
void conv_winograd_out(CONV_PARAMETERS(float), Tiles tiles, WW_ARRAY(const float, products), Matrices m) {
  OPEN_OPERANDS;
  WW_OPEN(products);
  const Place at = place_of(ww_block() * THREADS + ww_thread(), m, tiles);
  const int rows = WW_MIN(OUTPUTS, c.out_height - at.y), columns = WW_MIN(OUTPUTS, c.out_width - at.x);
  out += OFFSET(c.out, at.image, at.channel, at.y, at.x);
  pdl_wait();
  pdl_launch_dependents();
  if (!at.exists) return;
  float values[SIDE][SIDE], total = 0;
  WW_UNROLLED(i, SIDE) WW_UNROLLED(j, SIDE) values[i][j] = products[(i * SIDE + j) * m.size + at.offset];
  TRANSFORM(tile, OUTPUTS, result_factor, values, SIDE)
  WW_UNROLLED(i, OUTPUTS) WW_UNROLLED(j, OUTPUTS) {
    total += tile[i][j];
    tile[i][j] = biased(tile[i][j], bias, c, at.channel);
  }
  if (total - total == 0) {
    WW_UNROLLED(i, OUTPUTS) WW_UNROLLED(j, OUTPUTS) if ((i < rows) & (j < columns)) out[i * c.out.y + j * c.out.x] = tile[i][j];
    return;
  }
  // The transforms spread a NaN over its tile, turn an infinity into one, and may overflow themselves.
  x += OFFSET(c.x, at.image, at.channel / tiles.filters * tiles.channels, 0, 0);
#pragma unroll 1
  for (int pixel = 0; pixel < rows * columns; ++pixel) {
    const int i = pixel / columns, j = pixel % columns;
    const float sum = by_definition(x, weight + at.channel * c.weight.item, c, tiles.channels,
                                    at.y + i - c.top, at.x + j - c.left);
    out[i * c.out.y + j * c.out.x] = biased(sum, bias, c, at.channel);
  }
}
