// For small M and a quantised B: dot products, as in gemv_dot.cl. A work-item widens DEPTH columns of
// BLOCK_M rows of A into the L1 cache. Then it streams its rows of B past them, BLOCK_N side by side,
// and decodes them in registers. With a gate, the second half of those rows are the ups of the first.
#include "decoding.h"
#include "../gemm.h"

#define COLUMNS OUT_COLUMNS(BLOCK_N)
#define TILE (BLOCK_M * BLOCK_N)
#define CACHE_LINE 64

// So many lines from column k on, which share their scales. A whole row's scale is left for later.
WW_FUNCTION void add_lines(reals *accum, const reals *left, const RowOfB *rows, Scales scales, int k,
                           const int lines, ww_i64 ahead) {
  WW_UNROLLED(j, BLOCK_N) WW_UNROLLED(i, WW_CEIL_DIV(B_BYTES(lines * LINE), CACHE_LINE))
    prefetch_to_l2(rows[j].values + B_BYTES(k) + i * CACHE_LINE + ahead);
  float scale[BLOCK_N], zero_point[BLOCK_N];
  WW_UNROLLED(j, BLOCK_N) {
    scale[j] = B_BLOCK ? b_scale(rows[j], scales, k) * UNIT(B_FORMAT) : 1.0f;
    zero_point[j] = b_zero_point(rows[j], scales, k);
  }
  WW_UNROLLED(line, lines) WW_UNROLLED(j, BLOCK_N) {
    reals right[PARTS];
    decode_line(right, B_FORMAT, rows[j].values + B_BYTES(k) + B_BYTES(line * LINE), zero_point[j], scale[j]);
    WW_UNROLLED(part, PARTS) WW_UNROLLED(i, BLOCK_M)
      accum[i * BLOCK_N + j] = fma(left[(line * BLOCK_M + i) * PARTS + part], right[part], accum[i * BLOCK_N + j]);
  }
}

WW_KERNEL(1) void gemm_quantized_gemv(SCALE_PARAMETERS, QUANTIZED_GEMM_PARAMETERS, int block_n) {
  WW_OPEN(a); WW_OPEN(b);
  OPEN_SCALES(scales);
  OPEN_EPILOGUE(epilogue, shape.M, shape.N);
  const int M = shape.M, N = shape.N, K = shape.K;
  const int first_column = ww_block() * block_n, columns = min(block_n, N - first_column);
  reals left[DEPTH / LINE][BLOCK_M][PARTS];
  float totals[MAX_BLOCK_N / COLUMNS][TILE];

  // Past an edge the last row is computed again, and not stored.
  for (int row = 0; row < M; row += BLOCK_M) {
    for (int e = 0; e < WW_CEIL_DIV(columns, COLUMNS) * TILE; ++e) ((float *)totals)[e] = 0;
    for (ww_i64 first_k = 0; first_k < K; first_k += DEPTH) {
      const int depth = WW_MIN(DEPTH, K - first_k);
      for (int i = 0; i < BLOCK_M; ++i) {
        const RowOfA source = row_of_a(a, shape.a, scales, min(row + i, M - 1));
        for (int k = 0; k < depth; k += LINE) widen_a(left[k / LINE][i], source, first_k + k, K);
      }
      for (int column = 0; column < columns; column += COLUMNS) {
        RowOfB rows[BLOCK_N];
        WW_UNROLLED(j, BLOCK_N)
          rows[j] = row_of_b(b, shape.b.row, scales, min(first_column + column + j % COLUMNS, N - 1) + j / COLUMNS * N);
        reals accum[TILE];
        WW_UNROLLED(e, TILE) accum[e] = 0.0f;
        const ww_i64 ahead = COLUMNS * shape.b.row;
        int k = 0;
        for (; k + LINES * LINE <= depth; k += LINES * LINE)
          add_lines(accum, left[k / LINE][0], rows, scales, first_k + k, LINES, ahead);
        for (; k + LINE <= depth; k += LINE) add_lines(accum, left[k / LINE][0], rows, scales, first_k + k, 1, ahead);

        WW_UNROLLED(j, BLOCK_N) {
          float sums[BLOCK_M];
          WW_UNROLLED(i, BLOCK_M) sums[i] = add_lanes(accum[i * BLOCK_N + j]) * (B_BLOCK ? 1.0f : UNIT(B_FORMAT));
#pragma clang loop vectorize(disable) unroll(disable)
          for (int rest = k; rest < depth; ++rest) {
            const float right = b_value(rows[j], scales, first_k + rest) * (B_BLOCK ? b_scale(rows[j], scales, first_k + k) : 1.0f);
            WW_UNROLLED(i, BLOCK_M) sums[i] = fma(((float *)left[k / LINE][i])[rest - k], right, sums[i]);
          }
          const float scale = B_BLOCK ? 1.0f : b_scale(rows[j], scales, 0);
          WW_UNROLLED(i, BLOCK_M) totals[column / COLUMNS][i * BLOCK_N + j] += sums[i] * scale;
        }
      }
    }
    for (int i = 0; i < min(BLOCK_M, M - row); ++i)
      for (int column = 0; column < columns; ++column) {
        const float *total = totals[column / COLUMNS] + i * BLOCK_N + column % COLUMNS;
        const int m = row + i, n = first_column + column;
        epilogue.out[m * epilogue.out_row_stride + n * epilogue.out_col_stride] =
            output_at(epilogue, m, n, total[0], total[GATED * COLUMNS]);
      }
  }
}
