// linear in float64, to check the other kernels against. It shares no arithmetic with them.
#include "epilogue.h"

#define TILE 64
#define SIDE 16
#define EACH (TILE / SIDE)

WW_KERNEL(SIDE * SIDE) void linear_reference(
    WW_ARRAY(const input_t, x), ww_i64 x_pitch, ww_i64 x_step, WW_ARRAY(const input_t, weight),
    ww_i64 weight_pitch, ww_i64 weight_step, int M, int N, int K, WW_ARRAY(const input_t, bias),
    WW_ARRAY(double, out)) {
  WW_OPEN(x);
  WW_OPEN(weight);
  WW_OPEN(bias);
  WW_OPEN(out);
  WW_SHARED double left[SIDE][TILE + 1], right[SIDE][TILE + 1];
  const int across = ww_thread() % SIDE, down = ww_thread() / SIDE;
  const int top = ww_block() / WW_CEIL_DIV(N, TILE) * TILE;
  const int start = ww_block() % WW_CEIL_DIV(N, TILE) * TILE;

  double sums[EACH * EACH] = {0.0};
  for (int k = across; k - across < K; k += SIDE) {
    for (int i = down; i < TILE; i += SIDE) {
      const int m = top + i, n = start + i;
      left[across][i] = m < M && k < K ? WW_WIDEN(INPUT, x[m * x_pitch + k * x_step]) : 0.0f;
      right[across][i] =
          n < N && k < K ? WW_WIDEN(INPUT, weight[n * weight_pitch + k * weight_step]) : 0.0f;
    }
    ww_barrier();
    for (int step = 0; step < SIDE; ++step)
#pragma unroll
      for (int e = 0; e < EACH * EACH; ++e)
        sums[e] += left[step][down + e / EACH * SIDE] * right[step][across + e % EACH * SIDE];
    ww_barrier();
  }

#pragma unroll
  for (int e = 0; e < EACH * EACH; ++e) {
    const int m = top + down + e / EACH * SIDE, n = start + across + e % EACH * SIDE;
    if (m >= M || n >= N) continue;
    double value = sums[e] + (HAS_BIAS ? WW_WIDEN(INPUT, bias[n]) : 0.0f);
    if (ACTIVATION == 1) value = fmax(value, 0.0);
    if (ACTIVATION == 2) value *= 0.5 * erfc(-value / sqrt(2.0));
    if (ACTIVATION == 3) value /= 1.0 + exp(-value);
    out[(ww_i64)m * N + n] = value;
  }
}
