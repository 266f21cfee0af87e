// 16-bit products on AMD's matrix cores, for many rows.
//
// A block computes TILE_M x TILE_N results, and its WAVES_M x WAVES_N waves a rectangle each. While
// one slice of 64 columns is multiplied from LDS, the next is on its way: into registers, or with
// DIRECT straight into the other of two buffers.
//
// The slice that K leaves unfilled goes first, so no load in the loop checks an edge.
#include "matrix_core.h"

constexpr int THREADS = WAVES_M * WAVES_N * WAVE, SLICE_K = 64, ROW_VECTORS = SLICE_K / VECTOR;
constexpr int DOWN = TILE_M / WAVES_M / 16, ACROSS = TILE_N / WAVES_N / 16;
constexpr int PASS_ROWS = THREADS / ROW_VECTORS;
constexpr int X_PASSES = WW_CEIL_DIV(TILE_M, PASS_ROWS), PASSES = X_PASSES + WW_CEIL_DIV(TILE_N, PASS_ROWS);

constexpr int SLICE_VECTORS = PASSES * THREADS;  // x, and then the weights
typedef __attribute__((address_space(3))) Vector *Slice;

// Where in its row a vector lies. The lanes that LDS serves together then meet in no bank.
WW_FUNCTION int swizzled(int row, int vector) { return vector ^ row % 8; }

// Thread t fills every THREADS-th place from t on, as a direct load must.
struct Loader {
  void *x, *weight;
  ww_u32 offsets[PASSES];
  Vector arriving[PASSES];

  __attribute__((device, always_inline)) void start(Slice slice, int k, bool has_slice, bool has_vector) {
    WW_UNROLLED(pass, PASSES) {
      const Rows rows = rows_from(pass < X_PASSES ? x : weight, has_slice);
      const ww_u32 offset = has_vector ? offsets[pass] : OUTSIDE;
#if DIRECT
      __builtin_amdgcn_raw_ptr_buffer_load_lds(rows, slice + pass * THREADS + own_wave() * WAVE, 16, offset, 2 * k, 0, 0);
#else
      arriving[pass] = load_vector(rows, offset, k);
#endif
    }
  }

  // Afterwards the slice is there for all.
  __attribute__((device, always_inline)) void finish(Slice slice) {
    if (DIRECT) __builtin_amdgcn_s_waitcnt(0x0f70);  // vmcnt(0)
    if (BUFFERS == 1) lds_barrier();
    if (!DIRECT) WW_UNROLLED(pass, PASSES) slice[pass * THREADS + ww_thread()] = arriving[pass];
    lds_barrier();
  }
};

WW_FUNCTION Fragment read_fragment(Slice rows, int tile, int row, int step) {
  Fragment fragment;
  WW_UNROLLED(v, LANE_VECTORS)
    fragment.vectors[v] = rows[(16 * tile + row) * ROW_VECTORS + swizzled(row, step * STEP_VECTORS + first_vector() + v)];
  return fragment;
}

WW_FUNCTION void multiply_slice(Sums (&sums)[DOWN][ACROSS], Slice slice, int top, int left) {
  const Slice xs = slice + top * ROW_VECTORS, weights = slice + X_PASSES * THREADS + left * ROW_VECTORS;
  WW_UNROLLED(step, ROW_VECTORS / STEP_VECTORS) {
    Fragment held[ACROSS];
    WW_UNROLLED(j, ACROSS) held[j] = read_fragment(weights, j, weight_row(), step);
    WW_UNROLLED(i, DOWN) {
      const Fragment x = read_fragment(xs, i, x_row(), step);
      WW_UNROLLED(j, ACROSS) multiply_add(sums[i][j], held[j], x);
    }
    if (WAVE == 32) __builtin_amdgcn_sched_barrier(0);  // two steps' fragments would not fit
  }
}

// Without `__restrict__`, the compiler would wait for the direct loads before it reads the other slice.
WW_FUNCTION void multiply_and_load(Sums (&sums)[DOWN][ACROSS], Slice __restrict__ current, int top, int left,
                                   Loader &loader, Slice __restrict__ next, int k, bool is_more) {
  // Round a load into registers, a branch would cost copies and a wait. It gets an empty buffer.
  if (is_more || !DIRECT) loader.start(next, k, is_more, true);
  __builtin_amdgcn_sched_barrier(0);  // or the loads would sink to their first use
  multiply_slice(sums, current, top, left);
}

WW_KERNEL(THREADS) void product_matrix_tiled(PRODUCT_PARAMETERS) {
  WW_SHARED Vector buffers[BUFFERS * SLICE_VECTORS];
  const Tile tile = tile_on_chiplet(shape, TILE_M, TILE_N);
  OPEN_PRODUCT(p, tile.job);
  const int top = own_wave() / WAVES_N * 16 * DOWN, left = own_wave() % WAVES_N * 16 * ACROSS;
  const int row = (ww_u32)ww_thread() / ROW_VECTORS, vector = swizzled(row, (ww_u32)ww_thread() % ROW_VECTORS);
  Loader loader = {in_scalars(p.x + tile.m * p.x_pitch), in_scalars(p.weight + tile.n * p.weight_pitch)};
  WW_UNROLLED(pass, PASSES)
    loader.offsets[pass] = pass < X_PASSES
        ? offset_of(row + pass * PASS_ROWS, WW_MIN(p.M - tile.m, TILE_M), p.x_pitch, vector)
        : offset_of(row + (pass - X_PASSES) * PASS_ROWS, WW_MIN(p.N - tile.n, TILE_N), p.weight_pitch, vector);

  Sums sums[DOWN][ACROSS] = {};
  const int last = __builtin_amdgcn_readfirstlane(WW_MAX(p.K - 1, 0) / SLICE_K * SLICE_K);
  constexpr int OTHER = (BUFFERS - 1) * SLICE_VECTORS;
  loader.start((Slice)buffers, last, true, last + vector * VECTOR < p.K);
#pragma unroll 1
  for (int k = 0, at = 0; k <= last; k += SLICE_K, at ^= OTHER) {
    loader.finish((Slice)buffers + at);
    multiply_and_load(sums, (Slice)buffers + at, top, left, loader, (Slice)buffers + (at ^ OTHER), k, k < last);
  }

  WW_UNROLLED(i, DOWN) WW_UNROLLED(j, ACROSS) store_sums(p, tile.m + top + 16 * i, tile.n + left + 16 * j, sums[i][j]);
}
