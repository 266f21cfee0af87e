// mma_tiled.cu for a quantised B beside a 16-bit A. B stays packed in shared memory, and each warp
// converts and scales its fragments in registers. Warps are as tall as they can be, so that a
// fragment is converted seldom.
#include "mma_tile.h"
#include "quantized.h"

constexpr int B_ROW_BYTES = BLOCK_K * B_BITS / 8, B_ROW_VECTORS = B_ROW_BYTES / 16;
constexpr int B_PASS_ROWS = THREADS / B_ROW_VECTORS, B_PASSES = BLOCK_N / B_PASS_ROWS;
constexpr int VECTOR_K = 128 / B_BITS;
constexpr int SCALE_STEPS = B_BLOCK % BLOCK_K ? 2 : STEPS;  // that share their scales

// The same vector of 8 consecutive rows lands in 8 different groups of banks.
WW_FUNCTION ww_u32 packed_at(int row, int vector) {
  return A_BYTES + row * B_ROW_BYTES + (vector ^ row * B_ROW_VECTORS / 8 % B_ROW_VECTORS) * 16;
}

WW_FUNCTION ww_u32 load_shared_bytes(ww_u32 address) {
  ww_u32 two;
  asm volatile("ld.shared.u16 %0, [%1];" : "=r"(two) : "r"(address) : "memory");
  return two;
}

struct MixedInputMma {
  static constexpr int STAGE_BYTES = A_BYTES + BLOCK_N * B_ROW_BYTES, ROWS = WARP_N / 8;

  const Scales &scales;
  int first_k, last_k;
  // Of this lane's row in each group of 8. Scales are loaded one period before their use.
  const b_scale_t *scale_rows[ROWS];
  const ww_u8 *zero_point_rows[ROWS];
  b_scale_t next_scales[ROWS];
  ww_u8 next_zero_points[ROWS];
  WeightScale current[ROWS];

  __device__ MixedInputMma(const Scales &scales, int first_b_row, int first_n, int N, int first_k, int K)
      : scales(scales), first_k(first_k), last_k(K - 1) {
    WW_UNROLLED(j, ROWS) {
      const int own = threadIdx.x / WARP % WARPS_N * WARP_N + 8 * j + threadIdx.x % WARP / 4;
      const int row = first_b_row + b_row_of(own, first_n, N);
      scale_rows[j] = scales.b + grid_row(scales.b_layout, row);
      zero_point_rows[j] = scales.zero_points + grid_row(scales.zero_points_layout, row);
    }
    load_scales(0);
    advance_scales();
  }

  __device__ void load_scales(int k) {
    k = min(first_k + k, last_k);
    WW_UNROLLED(j, ROWS) {
      next_scales[j] = load_now(scale_of_column<B_BLOCK>(scale_rows[j], scales.b_layout, k));
      if (B_ZERO_POINTS)
        next_zero_points[j] = load_now(scale_of_column<B_BLOCK>(zero_point_rows[j], scales.zero_points_layout, k));
    }
  }

  __device__ void advance_scales() {
    WW_UNROLLED(j, ROWS)
      current[j] = {WeightScale::word_of(next_scales[j]),
                    WeightScale::offsets_of(B_ZERO_POINTS ? next_zero_points[j] : INT4_ZERO_POINT)};
  }

  __device__ void begin(int step, int k) {
    if (B_BLOCK && step % SCALE_STEPS == 0) load_scales(k + 16 * (step + SCALE_STEPS));
  }

  // A lane's word of a 4-bit vector has its pairs for two steps, which each load it.
  WW_FUNCTION void load(Fragments &into, ww_u32 buffer, Coord warp, int step) {
    load_operand<true, true>(into.a, buffer, warp.m, step);
    const int lane = threadIdx.x % WARP;
    if (B_BITS == 4) WW_UNROLLED(i, WARP_N / 32) into.b[i] = ldmatrix_x4(buffer + packed_at(warp.n + lane, step / 2) + 32 * i * B_ROW_BYTES);
    else WW_UNROLLED(j, ROWS) WW_UNROLLED(half, 2)
      into.b[j / 2].word[j % 2 * 2 + half] =
          load_shared_bytes(buffer + packed_at(warp.n + lane / 4, step) + 8 * j * B_ROW_BYTES + 8 * half + lane % 4 * 2);
  }

  __device__ void multiply(Accum &accum, const Fragments &fragments, Coord warp, int step, int k) {
    WW_UNROLLED(j, ROWS) {
      ww_u32 b[2];
      WW_UNROLLED(half, 2)
        b[half] = B_BITS == 4 ? current[j].nibbles(fragments.b[j / 4].word[j % 4], step % 2 * 2 + half)
                              : current[j].bytes(fragments.b[j / 2].word[j % 2 * 2 + half]);
      WW_UNROLLED(i, WARP_M / 16) {
        const ww_u32 *const a = fragments.a[i].word;
        mma_sync(accum[i][j], a[0], a[1], a[2], a[3], b[0], b[1]);
      }
    }
    if (B_BLOCK && (step + 1) % SCALE_STEPS == 0) advance_scales();
  }
};

WW_KERNEL(THREADS)
void gemm_mma_mixed_input(const input_t *a, ww_i64 a_row_stride, const ww_u8 *b, ww_i64 b_row_bytes, int M, int N, int K,
                          int out_aligned, int split_size, SCALE_PARAMETERS, EPILOGUE_PARAMETERS GROUP_PARAMETERS) {
  const int part_blocks = WW_CEIL_DIV(M, BLOCK_M) * WW_CEIL_DIV(N, OUT_COLUMNS(BLOCK_N)), part = ww_block() / part_blocks;
  Coord tile = tile_of_block(ww_block() - part * part_blocks, M, N);
  pdl_wait();
  OPEN_GROUPS(groups);
  ENTER_GROUP(groups, ww_block(), N, OUT_COLUMNS(BLOCK_N), tile.m, tile.n, M);
  OPEN_EPILOGUE(epilogue, M, N);
  OPEN_SCALES(scales);
  const GatheredRows gathered(a, a_row_stride, groups, tile.m, M);
  const int columns = enter_part(epilogue, part, split_size, K), first_k = columns > 0 ? part * split_size : 0;
  const int row = threadIdx.x / B_ROW_VECTORS, vector = threadIdx.x % B_ROW_VECTORS;
  const ww_u8 *sources[B_PASSES];
  WW_UNROLLED(pass, B_PASSES)
    sources[pass] = b + b_row_of(row + pass * B_PASS_ROWS, tile.n, N) * b_row_bytes + first_k / (8 / B_BITS) + 16 * vector;
  const auto copy = [&](ww_u32 buffer, int k) {
    WW_UNROLLED(pass, B_PASSES)
      cp_async_or_zero<16>(buffer + packed_at(row, vector) + pass * B_PASS_ROWS * B_ROW_BYTES,
                           sources[pass] + k / (8 / B_BITS), k + vector * VECTOR_K < columns);
    if (GROUPED) gathered.copy(buffer, M - tile.m, K, k);
    else copy_a(buffer, a + first_k, a_row_stride, M, columns, tile.m, k);
  };
  compute_tile(tile, columns, copy, epilogue, out_aligned, MixedInputMma(scales, first_b_row, tile.n, N, first_k, K));
}
