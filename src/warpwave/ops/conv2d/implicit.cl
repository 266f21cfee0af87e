// A matrix product whose left operand is never stored: each slice of it is gathered from the image.
//
// A block computes TILE_M pixels by TILE_N filters, and its 16 x 16 threads a register tile each.
// To load, a thread keeps one pixel and one filter, and takes consecutive terms of every slice in
// packets of PACKET channels. The next slice is under way while this one is multiplied.
#include "conv.h"
#include "packets.h"

#define THREADS 256
#define SLICE 16
#define THREAD_M (TILE_M / 16)
#define THREAD_N (TILE_N / 16)
#define RUN 4  // the neighbouring rows or columns that one read of shared memory gives a thread
#define PLACE(lane, i) ((i) / RUN * 16 * RUN + (lane) * RUN + (i) % RUN)

typedef PACKET_OF(input_t) Packet;
typedef struct WW_ALIGNED(16) { float at[RUN]; } Run;

WW_KERNEL_SHARING(THREADS, 2) void conv_implicit(CONV_PARAMETERS(input_t)) {
  WW_SHARED Run xs[SLICE][TILE_M / RUN], weights[SLICE][TILE_N / RUN];
  WW_SHARED ww_i64 targets[TILE_M];
  OPEN_CONV;
  const ww_u32 thread = ww_thread(), across = WW_CEIL_DIV(c.filters, TILE_N), panel = (ww_u32)ww_block() % (c.groups * across);
  const int top = (ww_u32)ww_block() / (c.groups * across) * TILE_M, left = panel % across * TILE_N;
  const ww_i64 group = panel / across, first_filter = group * c.filters;
  const int row = thread % TILE_M, column = thread % TILE_N;
  const int x_term = thread / TILE_M * THREAD_M, weight_term = thread / TILE_N * THREAD_N;
  const Pixel pixel = nth_pixel(c, top + row);
  if (x_term == 0) targets[row] = pixel.target;
  x += pixel.source + group * CHANNELS * c.x.channel;
  weight += (first_filter + WW_MIN(left + column, c.filters - 1)) * c.weight.item;
  // Neighbouring threads write neighbours in the result.
  const int lane_m = CHANNELS_LAST ? thread / 16 : thread % 16, lane_n = CHANNELS_LAST ? thread % 16 : thread / 16;

  float sums[THREAD_M][THREAD_N];
  WW_UNROLLED(i, THREAD_M) WW_UNROLLED(j, THREAD_N) sums[i][j] = 0;
#pragma unroll 1
  for (int k = 0; k < TERMS + SLICE; k += SLICE) {
    const Packet nothing = {{0}};
    Packet next_x[THREAD_M / PACKET], next_weights[THREAD_N / PACKET];
    WW_UNROLLED(p, THREAD_M / PACKET) {
      const Term term = nth_term(k + x_term + p * PACKET);
      next_x[p] = nothing;
      if (term.y < WINDOW_Y && is_in_image(c, pixel, term))
        LOAD_PACKET(Packet, next_x[p], X_ACCESS, x + term_offset(c, term), c.x.channel);
    }
    WW_UNROLLED(p, THREAD_N / PACKET) {
      const Term term = nth_term(k + weight_term + p * PACKET);
      next_weights[p] = nothing;
      if (term.y < WINDOW_Y)
        LOAD_PACKET(Packet, next_weights[p], WEIGHT_ACCESS, weight + OFFSET(c.weight, 0, term.channel, term.y, term.x), c.weight.channel);
    }
    ww_barrier();
    if (k > 0) WW_UNROLLED(term, SLICE) {
      Run a[THREAD_M / RUN], b[THREAD_N / RUN];
      WW_UNROLLED(i, THREAD_M / RUN) a[i] = xs[term][16 * i + lane_m];
      WW_UNROLLED(j, THREAD_N / RUN) b[j] = weights[term][16 * j + lane_n];
      WW_UNROLLED(i, THREAD_M) WW_UNROLLED(j, THREAD_N)
        sums[i][j] = ww_fma(a[i / RUN].at[i % RUN], b[j / RUN].at[j % RUN], sums[i][j]);
    }
    ww_barrier();
    WW_UNROLLED(e, THREAD_M) xs[x_term + e][row / RUN].at[row % RUN] = WW_WIDEN(INPUT, next_x[e / PACKET].at[e % PACKET]);
    WW_UNROLLED(e, THREAD_N)
      weights[weight_term + e][column / RUN].at[column % RUN] = WW_WIDEN(INPUT, next_weights[e / PACKET].at[e % PACKET]);
  }

  WW_UNROLLED(i, THREAD_M) WW_UNROLLED(j, THREAD_N) {
    const int m = PLACE(lane_m, i), n = left + PLACE(lane_n, j);
    if (top + m < c.pixels && n < c.filters)
      out[targets[m] + (first_filter + n) * c.out.channel] = biased(sums[i][j], bias, c, first_filter + n);
  }
}
