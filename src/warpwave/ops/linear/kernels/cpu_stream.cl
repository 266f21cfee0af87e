// For few rows of x, where memory sets the pace. A work-item streams its rows of weights once,
// TILE_N side by side, and widens them in registers. Each lane of a sum takes its own share of K.
#include "cpu_vectors.h"

// The index-th vector of a line. A dot product may take the elements in any order, and bfloat16
// widens fastest as the even ones and then the odd ones.
WW_FUNCTION floats part_bfloat16(__global const input_t *line, int index) {
  typedef WW_PASTE(uint, LANES) __attribute__((aligned(2))) unaligned_pairs;
  const WW_PASTE(uint, LANES) pairs = ((__global const unaligned_pairs *)line)[index / 2];
  return WW_PASTE(as_float, LANES)(index % 2 ? pairs & 0xffff0000u : pairs << 16);
}
WW_FUNCTION floats part_float16(__global const input_t *line, int index) {
  return load_float16(line + index * LANES);
}
#define load_part WW_PASTE(part_, INPUT)

WW_FUNCTION float add_lanes(floats sums) {
#if LANES == 16
  const float4 four = (sums.lo.lo + sums.lo.hi) + (sums.hi.lo + sums.hi.hi);
#elif LANES == 8
  const float4 four = sums.lo + sums.hi;
#else
  const float4 four = sums;
#endif
  return (four.x + four.z) + (four.y + four.w);
}

WW_KERNEL(1) void linear_cpu_stream(int block_n, STRIDED_PARAMETERS) {
  WW_OPEN(x);
  WW_OPEN(weight);
  WW_OPEN(bias);
  WW_OPEN(out);
  const int first_column = ww_block() * block_n;
  const int end_column = first_column + min(block_n, N - first_column);
  const int vector_k = x_step == 1 && weight_step == 1 ? K - K % LINE : 0;

  for (int column = first_column; column < end_column; column += TILE_N)
    for (int row = 0; row < M; row += TILE_M) {
      // Past an edge the last row is computed again, and not stored.
      __global const input_t *x_rows[TILE_M], *weight_rows[TILE_N];
#pragma unroll
      for (int i = 0; i < TILE_M; ++i) x_rows[i] = x + min(row + i, M - 1) * x_pitch;
#pragma unroll
      for (int j = 0; j < TILE_N; ++j)
        weight_rows[j] = weight + min(column + j, N - 1) * weight_pitch;

      floats sums[TILE_M][TILE_N];
#pragma unroll
      for (int e = 0; e < TILE_M * TILE_N; ++e) sums[e / TILE_N][e % TILE_N] = 0.0f;
      for (ww_i64 line = 0; line < vector_k; line += LINE) {
#pragma unroll
        for (int j = 0; j < TILE_N; ++j) fetch_early(weight_rows[j] + TILE_N * weight_pitch + line);
#pragma unroll
        for (int part = 0; part < LINE / LANES; ++part) {
          floats left[TILE_M];
#pragma unroll
          for (int i = 0; i < TILE_M; ++i) left[i] = load_part(x_rows[i] + line, part);
#pragma unroll
          for (int j = 0; j < TILE_N; ++j) {
            const floats right = load_part(weight_rows[j] + line, part);
#pragma unroll
            for (int i = 0; i < TILE_M; ++i) sums[i][j] = fma(left[i], right, sums[i][j]);
          }
        }
      }

      float totals[TILE_M][TILE_N];
#pragma unroll
      for (int e = 0; e < TILE_M * TILE_N; ++e)
        totals[e / TILE_N][e % TILE_N] = add_lanes(sums[e / TILE_N][e % TILE_N]);
      for (int m = row; m < min(row + TILE_M, M); ++m)
        for (int n = column; n < min(column + TILE_N, end_column); ++n) {
          float total = totals[m - row][n - column];
          for (int k = vector_k; k < K; ++k)
            total = fma(WW_WIDEN(INPUT, x[m * x_pitch + k * x_step]),
                        WW_WIDEN(INPUT, weight[n * weight_pitch + k * weight_step]), total);
          out[m * out_pitch + n] = WW_NARROW(OUTPUT, finish(total, bias_at(bias, bias_step, n)));
        }
    }
}
