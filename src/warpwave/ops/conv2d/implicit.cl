// Implicit GEMM: the im2col matrix is never stored, and each k-tile of it is gathered from the image.
//
// A block computes BLOCK_M pixels by BLOCK_N filters, and its THREADS a register tile each. To load,
// a thread keeps a few pixels and filters, and takes RUN consecutive k of every k-tile in vectors of
// VEC_SIZE channels. The next k-tile is in flight while this one is multiplied.
#include "conv.h"
#include "portable/vector_access.h"

#define BLOCK_K 16
#define RUN 4  // also the neighbouring rows or columns that one read of shared memory gives a thread
#define THREAD_M 8
#define THREADS_M (BLOCK_M / THREAD_M)
#define THREADS_N (THREADS / THREADS_M)
#define THREAD_N (BLOCK_N / THREADS_N)
#define PLACE(lane, lanes, i) ((i) / RUN * lanes * RUN + (lane) * RUN + (i) % RUN)
#define PASS_ROWS (THREADS * RUN / BLOCK_K)  // that the block loads at once
#define EACH_PASS(rows) WW_UNROLLED(pass, rows / PASS_ROWS)

typedef VECTOR_TYPE(input_t) Vector;
typedef struct WW_ALIGNED(16) { float at[RUN]; } Run;

WW_KERNEL_SHARING(THREADS, THREADS > 128 ? 2 : 3) void conv_implicit(CONV_PARAMETERS(input_t)) {
  // The extra run spreads the transposing writes over the banks.
  WW_SHARED Run xs[BLOCK_K][BLOCK_M / RUN + 1], weights[BLOCK_K][BLOCK_N / RUN + 1];
  WW_SHARED ww_i64 targets[BLOCK_M];
  OPEN_CONV;
  const ww_u32 thread = ww_thread(), tiles_n = WW_CEIL_DIV(c.filters, BLOCK_N), panel = (ww_u32)ww_block() % (c.groups * tiles_n);
  const int top = (ww_u32)ww_block() / (c.groups * tiles_n) * BLOCK_M, left = panel % tiles_n * BLOCK_N;
  const ww_i64 group = panel / tiles_n, first_filter = group * c.filters;
  // Neighbouring threads load neighbours in the image, and write neighbours in the result.
  const ww_u32 row = CHANNELS_LAST ? thread / (BLOCK_K / RUN) : thread % PASS_ROWS;
  const ww_u32 first_k = RUN * (CHANNELS_LAST ? thread % (BLOCK_K / RUN) : thread / PASS_ROWS);
  const int lane_m = CHANNELS_LAST ? thread % 2 + thread / (2 * THREADS_N) * 2 : thread / 2 % THREADS_M;
  const int lane_n = CHANNELS_LAST ? thread / 2 % THREADS_N : thread % 2 + thread / (2 * THREADS_M) * 2;
  Pixel pixels[BLOCK_M / PASS_ROWS];
  EACH_PASS(BLOCK_M) {
    pixels[pass] = nth_pixel(c, top + pass * PASS_ROWS + row);
    if (first_k == 0) targets[pass * PASS_ROWS + row] = pixels[pass].target;
  }
  x += group * CHANNELS * c.x.channel;
  WW_GLOBAL const input_t *filters[BLOCK_N / PASS_ROWS];
  EACH_PASS(BLOCK_N)
    filters[pass] = weight + (first_filter + WW_MIN(left + pass * PASS_ROWS + (int)row, c.filters - 1)) * c.weight.item;

  float accum[THREAD_M][THREAD_N];
  WW_UNROLLED(i, THREAD_M) WW_UNROLLED(j, THREAD_N) accum[i][j] = 0;
#pragma unroll 1
  for (int k = 0; k < GEMM_K + BLOCK_K; k += BLOCK_K) {
    const Vector nothing = {{0}};
    Vector next_x[BLOCK_M / PASS_ROWS][RUN / VEC_SIZE], next_weights[BLOCK_N / PASS_ROWS][RUN / VEC_SIZE];
    WW_UNROLLED(p, RUN / VEC_SIZE) {
      const KCoord kc = k_coord(k + first_k + p * VEC_SIZE);
      const ww_i64 in_x = k_offset(c, kc), in_filter = OFFSET(c.weight, 0, kc.channel, kc.y, kc.x);
      EACH_PASS(BLOCK_M) {
        next_x[pass][p] = nothing;
        if (kc.y < WINDOW_Y && is_in_image(c, pixels[pass], kc))
          LOAD_VECTOR(Vector, next_x[pass][p], X_ACCESS, x + pixels[pass].source + in_x, c.x.channel);
      }
      EACH_PASS(BLOCK_N) {
        next_weights[pass][p] = nothing;
        if (kc.y < WINDOW_Y)
          LOAD_VECTOR(Vector, next_weights[pass][p], WEIGHT_ACCESS, filters[pass] + in_filter, c.weight.channel);
      }
    }
    ww_barrier();
    if (k > 0) WW_UNROLLED(kc, BLOCK_K) {
      Run a[THREAD_M / RUN], b[THREAD_N / RUN];
      WW_UNROLLED(i, THREAD_M / RUN) a[i] = xs[kc][THREADS_M * i + lane_m];
      WW_UNROLLED(j, THREAD_N / RUN) b[j] = weights[kc][THREADS_N * j + lane_n];
      WW_UNROLLED(i, THREAD_M) WW_UNROLLED(j, THREAD_N)
        accum[i][j] = ww_fma(a[i / RUN].at[i % RUN], b[j / RUN].at[j % RUN], accum[i][j]);
    }
    ww_barrier();
#define STORE_SHARED(k_tile, vectors) \
  k_tile[first_k + e][(pass * PASS_ROWS + row) / RUN].at[row % RUN] = WW_WIDEN(INPUT, vectors[pass][e / VEC_SIZE].at[e % VEC_SIZE])
    EACH_PASS(BLOCK_M) WW_UNROLLED(e, RUN) STORE_SHARED(xs, next_x);
    EACH_PASS(BLOCK_N) WW_UNROLLED(e, RUN) STORE_SHARED(weights, next_weights);
  }

  WW_UNROLLED(i, THREAD_M) WW_UNROLLED(j, THREAD_N) {
    const int m = PLACE(lane_m, THREADS_M, i), n = left + PLACE(lane_n, THREADS_N, j);
    if (top + m < c.pixels && n < c.filters)
      out[targets[m] + (first_filter + n) * c.out.channel] = biased(accum[i][j], bias, c, first_filter + n);
  }
}
