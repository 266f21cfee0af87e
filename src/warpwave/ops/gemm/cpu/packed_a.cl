// For many rows of x, where arithmetic sets the pace. A work-item computes block_m x block_n
// results, DEPTH columns of the operands at a time. The lanes of a vector are rows of x, which
// pack_a.cl has transposed, so the weights need no transposing: a strip of TILE_N rows is
// widened into the first-level cache, and meets every panel of x in a tile of registers.
#include "simd.h"
#include "../epilogue.h"

#define TILE_M (VECTORS * LANES)
#define TILE (TILE_N * VECTORS)

// A strip is stored in pieces: one LINE of each of its rows.
#define PIECE (TILE_N * LINE)

// Past the last row of weights it repeats that row, and past the last column it writes zeros.
WW_FUNCTION void widen_piece(reals *piece, __global const input_t *weight, ww_i64 pitch,
                             ww_i64 step, int rows, int columns) {
  if (step == 1 && columns >= LINE) {
#pragma unroll
    for (int e = 0; e < PIECE; e += LANES)
      piece[e / LANES] = load_widened(weight + min(e / LINE, rows - 1) * pitch + e % LINE);
    return;
  }
#pragma unroll
  for (int e = 0; e < PIECE / LANES; ++e) piece[e] = 0.0f;
#pragma clang loop vectorize(disable) unroll(disable)
  for (int k = 0; k < min(columns, LINE); ++k)
#pragma unroll
    for (int j = 0; j < TILE_N; ++j)
      ((float *)piece)[j * LINE + k] = WW_WIDEN(INPUT, weight[min(j, rows - 1) * pitch + k * step]);
}

WW_FUNCTION void multiply_piece(reals *sums, __global const reals *panel, const float *piece) {
#pragma unroll 2  // with more, the compiler hoists loads until it runs out of registers
  for (ww_i64 k = 0; k < LINE; ++k)
#pragma unroll
    for (int e = 0; e < TILE; ++e)
      sums[e] = fma(panel[k * VECTORS + e % VECTORS], (reals)piece[e / VECTORS * LINE + k], sums[e]);
}

// `totals` holds the block column by column, `height` vectors each. The loops that do arithmetic
// run along memory, where the compiler vectorises them.
WW_FUNCTION void store_block(reals *totals, int height, int rows, int columns,
                             __global const input_t *bias, ww_i64 bias_step,
                             __global output_t *out, ww_i64 out_pitch) {
  if (HAS_ADDEND || ACTIVATION)
    for (int column = 0; column < columns; ++column) {
      float *sums = (float *)(totals + column * height);
      const float shift = bias_at(bias, bias_step, column);
      for (int i = 0; i < height * LANES; ++i) sums[i] = finish(sums[i], shift);
    }
  for (int row = 0; row < rows; row += LANES) {
    reals upright[LANES][MAX_BLOCK_N / LANES];
    for (int column = 0; column < columns; column += LANES) {
      reals square[LANES];
#pragma unroll
      for (int j = 0; j < LANES; ++j)
        square[j] = totals[min(column + j, columns - 1) * height + row / LANES];
      transpose(square);
#pragma unroll
      for (int i = 0; i < LANES; ++i) upright[i][column / LANES] = square[i];
    }
    for (int i = 0; i < min(LANES, rows - row); ++i, out += out_pitch)
      for (int column = 0; column < columns; ++column)
        out[column] = WW_NARROW(OUTPUT, ((const float *)upright[i])[column]);
  }
}

WW_KERNEL(1) void product_packed_a(int block_m, int block_n, WW_ARRAY(const float, panels),
                                    WW_ARRAY(const input_t, weight), ww_i64 weight_pitch,
                                    ww_i64 weight_step, int M, int N, int K, EPILOGUE_PARAMETERS) {
  WW_OPEN(panels);
  WW_OPEN(weight);
  WW_OPEN(bias);
  WW_OPEN(out);
  reals strip[TILE_N * DEPTH / LANES], totals[MAX_BLOCK_N * MAX_BLOCK_M / LANES];

  const int blocks_down = WW_CEIL_DIV(M, block_m);
  const int first_row = ww_block() % blocks_down * block_m;
  const int first_column = ww_block() / blocks_down * block_n;
  const int rows = min(block_m, M - first_row), columns = min(block_n, N - first_column);
  const int height = WW_CEIL_DIV(rows, TILE_M) * VECTORS;
  const ww_i64 padded_m = WW_CEIL_DIV(M, TILE_M) * TILE_M;
  weight += first_column * weight_pitch;

  for (int e = 0; e < WW_CEIL_DIV(columns, TILE_N) * TILE_N * height; ++e) totals[e] = 0.0f;
  for (int first_k = 0; first_k < K; first_k += DEPTH) {
    const int depth = min(DEPTH, K - first_k), padded_depth = WW_CEIL_DIV(depth, LINE) * LINE;
    for (int column = 0; column < columns; column += TILE_N) {
      __global const input_t *source = weight + column * weight_pitch + first_k * weight_step;
      __global const input_t *next_source = column + TILE_N < columns
                                                ? source + TILE_N * weight_pitch
                                                : weight + (first_k + DEPTH) * weight_step;
      __global const reals *panel =
          (__global const reals *)(panels + first_k * padded_m + (ww_i64)first_row * padded_depth);
      for (int top = 0; top < height; top += VECTORS) {
        reals sums[TILE], *piece = strip;
#pragma unroll
        for (int e = 0; e < TILE; ++e) sums[e] = 0.0f;
        for (int k = 0; k < depth; k += LINE, piece += PIECE / LANES, panel += LINE * VECTORS) {
          // The first tile widens the strip as it goes, so that memory and arithmetic overlap.
          if (top == 0) {
#pragma unroll
            for (int j = 0; j < TILE_N; ++j) fetch_early(next_source + j * weight_pitch + k);
            widen_piece(piece, source + k * weight_step, weight_pitch, weight_step,
                        columns - column, depth - k);
          }
          multiply_piece(sums, panel, (const float *)piece);
        }
#pragma unroll
        for (int e = 0; e < TILE; ++e)
          totals[(column + e / VECTORS) * height + top + e % VECTORS] += sums[e];
      }
    }
  }
  store_block(totals, height, rows, columns, bias + first_column * bias_step, bias_step,
              out + first_row * out_pitch + first_column, out_pitch);
}
