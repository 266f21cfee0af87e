// A matrix product whose left operand is never stored: each slice of it is gathered from the image.
//
// A block computes TILE_M pixels by TILE_N filters, and its THREADS a register tile each. To load,
// a thread keeps a few pixels and filters, and takes RUN consecutive terms of every slice in
// packets of VEC_SIZE channels. The next slice is under way while this one is multiplied.
#include "conv.h"
#include "portable/vector_access.h"

#define SLICE 16
#define RUN 4  // also the neighbouring rows or columns that one read of shared memory gives a thread
#define THREAD_M 8
#define DOWN (TILE_M / THREAD_M)
#define ACROSS (THREADS / DOWN)
#define THREAD_N (TILE_N / ACROSS)
#define PLACE(lane, lanes, i) ((i) / RUN * lanes * RUN + (lane) * RUN + (i) % RUN)
#define PASS_ROWS (THREADS * RUN / SLICE)  // that the block loads at once
#define EACH_PASS(rows) WW_UNROLLED(pass, rows / PASS_ROWS)

typedef VECTOR_TYPE(input_t) Vector;
typedef struct WW_ALIGNED(16) { float at[RUN]; } Run;

WW_KERNEL_SHARING(THREADS, THREADS > 128 ? 2 : 3) void conv_implicit(CONV_PARAMETERS(input_t)) {
  // The extra run spreads the transposing writes over the banks.
  WW_SHARED Run xs[SLICE][TILE_M / RUN + 1], weights[SLICE][TILE_N / RUN + 1];
  WW_SHARED ww_i64 targets[TILE_M];
  OPEN_CONV;
  const ww_u32 thread = ww_thread(), across = WW_CEIL_DIV(c.filters, TILE_N), panel = (ww_u32)ww_block() % (c.groups * across);
  const int top = (ww_u32)ww_block() / (c.groups * across) * TILE_M, left = panel % across * TILE_N;
  const ww_i64 group = panel / across, first_filter = group * c.filters;
  // Neighbouring threads load neighbours in the image, and write neighbours in the result.
  const ww_u32 row = CHANNELS_LAST ? thread / (SLICE / RUN) : thread % PASS_ROWS;
  const ww_u32 first_term = RUN * (CHANNELS_LAST ? thread % (SLICE / RUN) : thread / PASS_ROWS);
  const int lane_m = CHANNELS_LAST ? thread % 2 + thread / (2 * ACROSS) * 2 : thread / 2 % DOWN;
  const int lane_n = CHANNELS_LAST ? thread / 2 % ACROSS : thread % 2 + thread / (2 * DOWN) * 2;
  Pixel pixels[TILE_M / PASS_ROWS];
  EACH_PASS(TILE_M) {
    pixels[pass] = nth_pixel(c, top + pass * PASS_ROWS + row);
    if (first_term == 0) targets[pass * PASS_ROWS + row] = pixels[pass].target;
  }
  x += group * CHANNELS * c.x.channel;
  WW_GLOBAL const input_t *filters[TILE_N / PASS_ROWS];
  EACH_PASS(TILE_N)
    filters[pass] = weight + (first_filter + WW_MIN(left + pass * PASS_ROWS + (int)row, c.filters - 1)) * c.weight.item;

  float sums[THREAD_M][THREAD_N];
  WW_UNROLLED(i, THREAD_M) WW_UNROLLED(j, THREAD_N) sums[i][j] = 0;
#pragma unroll 1
  for (int k = 0; k < TERMS + SLICE; k += SLICE) {
    const Vector nothing = {{0}};
    Vector next_x[TILE_M / PASS_ROWS][RUN / VEC_SIZE], next_weights[TILE_N / PASS_ROWS][RUN / VEC_SIZE];
    WW_UNROLLED(p, RUN / VEC_SIZE) {
      const Term term = nth_term(k + first_term + p * VEC_SIZE);
      const ww_i64 in_x = term_offset(c, term), in_filter = OFFSET(c.weight, 0, term.channel, term.y, term.x);
      EACH_PASS(TILE_M) {
        next_x[pass][p] = nothing;
        if (term.y < WINDOW_Y && is_in_image(c, pixels[pass], term))
          LOAD_VECTOR(Vector, next_x[pass][p], X_ACCESS, x + pixels[pass].source + in_x, c.x.channel);
      }
      EACH_PASS(TILE_N) {
        next_weights[pass][p] = nothing;
        if (term.y < WINDOW_Y)
          LOAD_VECTOR(Vector, next_weights[pass][p], WEIGHT_ACCESS, filters[pass] + in_filter, c.weight.channel);
      }
    }
    ww_barrier();
    if (k > 0) WW_UNROLLED(term, SLICE) {
      Run a[THREAD_M / RUN], b[THREAD_N / RUN];
      WW_UNROLLED(i, THREAD_M / RUN) a[i] = xs[term][DOWN * i + lane_m];
      WW_UNROLLED(j, THREAD_N / RUN) b[j] = weights[term][ACROSS * j + lane_n];
      WW_UNROLLED(i, THREAD_M) WW_UNROLLED(j, THREAD_N)
        sums[i][j] = ww_fma(a[i / RUN].at[i % RUN], b[j / RUN].at[j % RUN], sums[i][j]);
    }
    ww_barrier();
#define DELIVER(slice, packets) \
  slice[first_term + e][(pass * PASS_ROWS + row) / RUN].at[row % RUN] = WW_WIDEN(INPUT, packets[pass][e / VEC_SIZE].at[e % VEC_SIZE])
    EACH_PASS(TILE_M) WW_UNROLLED(e, RUN) DELIVER(xs, next_x);
    EACH_PASS(TILE_N) WW_UNROLLED(e, RUN) DELIVER(weights, next_weights);
  }

  WW_UNROLLED(i, THREAD_M) WW_UNROLLED(j, THREAD_N) {
    const int m = PLACE(lane_m, DOWN, i), n = left + PLACE(lane_n, ACROSS, j);
    if (top + m < c.pixels && n < c.filters)
      out[targets[m] + (first_filter + n) * c.out.channel] = biased(sums[i][j], bias, c, first_filter + n);
  }
}
