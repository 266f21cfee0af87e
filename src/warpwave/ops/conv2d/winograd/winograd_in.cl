// Transforms the image's tiles and, in the blocks after those, the filters. A thread has one channel of one.
#include "transforms.h"

WW_FUNCTION void transform_tile(WW_GLOBAL const float *x, WW_GLOBAL float *to, Conv c, Matrices m, Tiles tiles) {
  const Place at = place_of(ww_block() * THREADS + ww_thread(), m, tiles);
  const int top = at.y - c.top, left = at.x - c.left;
  x += OFFSET(c.x, at.image, at.channel, top, left);
  pdl_wait();
  pdl_launch_dependents();
  if (!at.exists) return;
  float tile[SIDE][SIDE];
  WW_UNROLLED(i, SIDE) WW_UNROLLED(j, SIDE) {
    const bool is_inside = ((ww_u32)(top + i) < (ww_u32)c.height) & ((ww_u32)(left + j) < (ww_u32)c.width);
    tile[i][j] = is_inside ? x[i * c.x.y + j * c.x.x] : 0;
  }
  TRANSFORM(values, SIDE, image_factor, tile, SIDE)
  WW_UNROLLED(i, SIDE) WW_UNROLLED(j, SIDE) to[(i * SIDE + j) * m.size + at.offset] = values[i][j];
}

WW_FUNCTION void transform_filter(WW_GLOBAL const float *weight, WW_GLOBAL float *to, Conv c, Matrices m, int block) {
  int filter = block * THREADS + ww_thread();
  const int channel = take_digit(&filter, m.inner);
  pdl_wait();
  pdl_launch_dependents();
  if (filter >= m.outer) return;
  float taps[WINDOW][WINDOW];
  WW_UNROLLED(i, WINDOW) WW_UNROLLED(j, WINDOW) taps[i][j] = weight[OFFSET(c.weight, filter, channel, i, j)];
  TRANSFORM(values, SIDE, filter_factor, taps, WINDOW)
  WW_UNROLLED(i, SIDE) WW_UNROLLED(j, SIDE) to[(i * SIDE + j) * m.size + filter * m.pitch + channel] = values[i][j];
}

WW_KERNEL(THREADS)
void conv_winograd_in(WW_ARRAY(const float, x), WW_ARRAY(const float, weight), Conv c, Tiles tiles, int tile_blocks,
                      WW_ARRAY(float, x_points), Matrices of_x, WW_ARRAY(float, weight_points), Matrices of_weight) {
  WW_OPEN(x); WW_OPEN(weight); WW_OPEN(x_points); WW_OPEN(weight_points);
  if (ww_block() < tile_blocks) transform_tile(x, x_points, c, of_x, tiles);
  else transform_filter(weight, weight_points, c, of_weight, ww_block() - tile_blocks);
}
