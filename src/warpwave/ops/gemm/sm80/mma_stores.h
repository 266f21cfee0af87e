// The epilogue of mma_tile.h: from a warp's accumulators to its rectangle of the result.
#pragma once
#include "../epilogue.h"
#include "ptx/mma.h"

constexpr int WARP_M = BLOCK_M / WARPS_M, WARP_N = BLOCK_N / WARPS_N;
// The pairs of one row that a lane finishes at once. Four 16-bit pairs can leave as one vector.
constexpr int RUN = sizeof(output_t) == 2 && OUT_COLUMNS(WARP_N) % 32 == 0 ? 4 : 1;

typedef float Accum[WARP_M / 16][WARP_N / 8][4];

struct Coord {
  int m, n;
};

struct alignas(2 * sizeof(output_t)) OutputPair {
  output_t left, right;
};

// Lane t of a quad receives pair t of each of its four lanes, which are 8 adjacent columns.
WW_FUNCTION uint4 transposed_in_quad(const OutputPair (&pairs)[RUN]) {
  ww_u32 words[4];
  WW_UNROLLED(i, 4) words[i] = (ww_u32)pairs[i % RUN].left | (ww_u32)pairs[i % RUN].right << 16;
#pragma unroll
  for (int bit = 1; bit <= 2; bit *= 2)
    WW_UNROLLED(i, 4) if (!(i & bit)) {
      const bool is_upper = threadIdx.x & bit;
      const ww_u32 other = __shfl_xor_sync(~0u, is_upper ? words[i] : words[i + bit], bit);
      words[i] = is_upper ? other : words[i], words[i + bit] = is_upper ? words[i + bit] : other;
    }
  return {words[0], words[1], words[2], words[3]};
}

// So many PAIRS of each of a lane's rows, from the fragment `j` on. IS_WHOLE needs no checks.
template <int PAIRS, bool IS_WHOLE>
WW_FUNCTION void store_columns(const Epilogue &e, const Accum &accum, Coord first, int j, bool out_aligned) {
  const int lane = threadIdx.x % WARP, left = first.n + OUT_COLUMNS(8 * j), column = left + lane % 4 * 2;
  if (!IS_WHOLE && column >= e.N) return;
  const bool has_right = IS_WHOLE || column + 1 < e.N;
  Bias biases[PAIRS][2];
  WW_UNROLLED(p, PAIRS) WW_UNROLLED(side, 2) biases[p][side] = load_bias(e, 0, column + 8 * p + (side && has_right));
  // `out` may be the residual, so the compiler moves none of these loads ahead of a store.
  constexpr int ROWS = PAIRS > 1 ? 2 : WARP_M / 8;
  residual_t residuals[ROWS][PAIRS][2];
  WW_UNROLLED(i, WARP_M / 8) {
    const int row = first.m + 8 * i + lane / 4;
    if (i % ROWS == 0) WW_UNROLLED(below, ROWS) WW_UNROLLED(p, PAIRS) WW_UNROLLED(side, 2)
      residuals[below][p][side] = load_residual(e, IS_WHOLE ? row + 8 * below : min(row + 8 * below, e.M - 1),
                                                column + 8 * p + (side && has_right));
    const auto result = [&](int p, int side) {
      const int own = j + p * (1 + GATED), at = i % 2 * 2 + side;
      return WW_NARROW(OUTPUT, apply_epilogue(e, accum[i / 2][own][at], accum[i / 2][own + GATED][at], biases[p][side],
                                              residuals[i % ROWS][p][side]));
    };
    OutputPair pairs[PAIRS];
    WW_UNROLLED(p, PAIRS) pairs[p] = {result(p, 0), result(p, 1)};
    output_t *const start = e.out + row * e.out_row_stride;
    if constexpr (PAIRS > 1) {
      *(uint4 *)(start + left + lane % 4 * VECTOR) = transposed_in_quad(pairs);
    } else if (IS_WHOLE || (row < e.M && out_aligned && has_right)) {
      *(OutputPair *)(start + column) = pairs[0];
    } else if (row < e.M) {
      start[column] = pairs[0].left;
      if (has_right) start[column + 1] = pairs[0].right;
    }
  }
}

// `first` is where the rectangle starts. With `out_aligned`, rows start at multiples of 16 bytes.
WW_FUNCTION void store_accum(const Epilogue &e, const Accum &accum, Coord first, bool out_aligned) {
  if (out_aligned && first.m + WARP_M <= e.M && first.n + OUT_COLUMNS(WARP_N) <= e.N)
    WW_UNROLLED(run, OUT_COLUMNS(WARP_N) / 8 / RUN) store_columns<RUN, true>(e, accum, first, run * RUN * (1 + GATED), true);
  else
    WW_UNROLLED(run, OUT_COLUMNS(WARP_N) / 8) store_columns<1, false>(e, accum, first, run * (1 + GATED), out_aligned);
}
