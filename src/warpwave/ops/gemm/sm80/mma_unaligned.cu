// 16-bit GEMM for small M on operands that are K-major or MN-major, with any alignment and any K.
//
// A block multiplies BLOCK_M rows of A by BLOCK_N rows of B. Its warps split each k-tile, and reduce
// through shared memory in a fixed order. As in mma_direct.cu, B fills the instruction's 16 rows.
// `cp.async` needs aligned addresses, so a line of a k-tile is copied from the multiple of 16 bytes
// at or before its start. Fragments are then read element by element, past that shift.
#include "../gemm.h"
#include "ptx/async_copy.h"
#include "ptx/mma.h"

constexpr int WARP_N = 32, WARPS_N = BLOCK_N / WARP_N, WARPS_K = THREADS / WARP / WARPS_N;
constexpr int STEPS = BLOCK_K / 16 / WARPS_K;
constexpr int PARTIAL_PITCH = BLOCK_N + 4;  // spreads a warp's stores over all banks

// One thread's part in copying and reading an operand's k-tiles. A line is one run in memory: a row
// if K_MAJOR, and otherwise one k of all rows. With PAIRS, every line starts at a multiple of 4 bytes.
template <int ROWS, int OWN_ROWS, bool K_MAJOR, bool PAIRS> struct ShiftedTiles {
  static constexpr int LINE = K_MAJOR ? BLOCK_K : ROWS, LINES = K_MAJOR ? ROWS : BLOCK_K;
  static constexpr int PITCH = LINE + VECTOR, SIZE = LINES * PITCH;
  static constexpr int PASSES = WW_CEIL_DIV(SIZE / VECTOR, THREADS);

  const input_t *sources[PASSES];
  int lengths[PASSES];  // the elements from a source to the end of its line
  ww_i64 k_tile_stride;
  int offsets[OWN_ROWS / 8][2];  // in a k-tile, of this lane's two k in each group of 8 rows

  // Rows that lie 8 apart have the same shift, so a group of those is read without bank conflicts.
  WW_FUNCTION int row_of(int slot) { return K_MAJOR && ROWS == 64 ? slot % 8 * 8 + slot / 8 : slot; }
  WW_FUNCTION int shift_of(const input_t *start) { return (ww_u64)start / sizeof(input_t) % VECTOR; }

  // `corner` is the tile's first element. The warp reads from `first_slot` and `first_k` on.
  __device__ __forceinline__ ShiftedTiles(const input_t *corner, ww_i64 stride, int rows, int K,
                                          int first_slot, int first_k)
      : k_tile_stride(K_MAJOR ? BLOCK_K : BLOCK_K * stride) {
    WW_UNROLLED(pass, PASSES) {
      const ww_u32 index = pass * THREADS + threadIdx.x;
      const int line = row_of(index / (PITCH / VECTOR));
      const input_t *const start = corner + line * stride;
      const int along = (int)(index % (PITCH / VECTOR)) * VECTOR - shift_of(start);
      sources[pass] = start + along;
      lengths[pass] = !K_MAJOR ? min(rows, ROWS) - along : line < rows && along < LINE ? K - along : 0;
    }
    const int group = threadIdx.x % WARP / 4, k = first_k + threadIdx.x % 4 * 2;
    WW_UNROLLED(i, OWN_ROWS / 8) WW_UNROLLED(e, 2) {
      const int slot = first_slot + 8 * i + group;
      offsets[i][e] = K_MAJOR ? slot * PITCH + shift_of(corner + row_of(slot) * stride) + k + e
                              : (k + e) * PITCH + shift_of(corner + (k + e) * stride) + slot;
    }
  }

  // Starts the copies of the next k-tile, from which on `depth` of K is left. The rest becomes zero.
  __device__ __forceinline__ void copy_next(input_t *k_tile, int depth) {
    WW_UNROLLED(pass, PASSES) {
      const ww_u32 index = pass * THREADS + threadIdx.x;
      const int length = K_MAJOR || (int)(index / (PITCH / VECTOR)) < depth ? lengths[pass] : 0;
      if ((pass + 1) * THREADS * VECTOR <= SIZE || index * VECTOR < SIZE)
        cp_async<16>(shared_address(k_tile + index * VECTOR), sources[pass],
                     min(max(length, 0), VECTOR) * sizeof(input_t));
      sources[pass] += k_tile_stride;
      if (K_MAJOR) lengths[pass] -= BLOCK_K;
    }
  }

  // This lane's register of an 8x8 matrix. `k` is a multiple of 8, which keeps the shift.
  __device__ __forceinline__ ww_u32 pair(const input_t *k_tile, int group, int k) const {
    k_tile += K_MAJOR ? k : k * PITCH;
    if (K_MAJOR && PAIRS) return *(const ww_u32 *)(k_tile + offsets[group][0]);
    return __byte_perm(k_tile[offsets[group][0]], k_tile[offsets[group][1]], 0x5410);
  }
};

typedef ShiftedTiles<BLOCK_M, BLOCK_M, A_K_MAJOR, A_PAIRS> TilesOfA;
typedef ShiftedTiles<BLOCK_N, WARP_N, B_K_MAJOR, B_PAIRS> TilesOfB;
constexpr int STAGE_SIZE = TilesOfA::SIZE + TilesOfB::SIZE;

WW_KERNEL_SHARING(THREADS, 2) void gemm_mma_unaligned(GEMM_PARAMETERS) {
  extern __shared__ __align__(16) input_t stages[];
  const Tile tile = tile_of_block(shape, BLOCK_M, BLOCK_N);
  OPEN_GEMM(p, tile.job);
  const int warp_k = threadIdx.x / WARP / WARPS_N, first_slot = threadIdx.x / WARP % WARPS_N * WARP_N;
  TilesOfA tiles_a(p.a + tile.m * p.a_row_stride, A_K_MAJOR ? p.a_row_stride : p.a_k_stride, p.M - tile.m,
                   p.K, 0, warp_k * STEPS * 16);
  TilesOfB tiles_b(p.b + tile.n * p.b_row_stride, B_K_MAJOR ? p.b_row_stride : p.b_k_stride, p.N - tile.n,
                   p.K, first_slot, warp_k * STEPS * 16);
  // Past the end of K the group is empty, which keeps the count of pending groups the same.
  const auto start_copies = [&](int stage, int depth) {
    if (depth > 0) {
      tiles_b.copy_next(stages + stage * STAGE_SIZE + TilesOfA::SIZE, depth);
      tiles_a.copy_next(stages + stage * STAGE_SIZE, depth);
    }
    cp_async_commit();
  };
  begin_mainloop(shape);
  WW_UNROLLED(stage, STAGES - 1) start_copies(stage, p.K - stage * BLOCK_K);

  float accum[WARP_N / 16][BLOCK_M / 8][4] = {};
  int current = 0, vacant = STAGES - 1;
#pragma unroll 1
  for (int depth = p.K; depth > 0; depth -= BLOCK_K) {
    // One barrier says both that this k-tile is there and that all have read the last one.
    cp_async_wait<STAGES - 2>();
    ww_barrier();
    start_copies(vacant, depth - (STAGES - 1) * BLOCK_K);
    const input_t *const a_tile = stages + current * STAGE_SIZE, *const b_tile = a_tile + TilesOfA::SIZE;
    WW_UNROLLED(step, STEPS) {
      ww_u32 frag_b[WARP_N / 8][2];
      WW_UNROLLED(i, WARP_N / 8) WW_UNROLLED(e, 2) frag_b[i][e] = tiles_b.pair(b_tile, i, 16 * step + 8 * e);
      WW_UNROLLED(j, BLOCK_M / 8) {
        const ww_u32 low = tiles_a.pair(a_tile, j, 16 * step), high = tiles_a.pair(a_tile, j, 16 * step + 8);
        WW_UNROLLED(i, WARP_N / 16)
          mma_sync(accum[i][j], frag_b[2 * i][0], frag_b[2 * i + 1][0], frag_b[2 * i][1], frag_b[2 * i + 1][1], low, high);
      }
    }
    vacant = current;
    current = current == STAGES - 1 ? 0 : current + 1;
  }
  end_mainloop(shape);

  // The partial accumulators lie in the order of the slots.
  float *const partials = (float *)stages;
  ww_barrier();
  float *const corner = partials + (warp_k * BLOCK_M + threadIdx.x % 4 * 2) * PARTIAL_PITCH + first_slot + threadIdx.x % WARP / 4;
  WW_UNROLLED(i, WARP_N / 8) WW_UNROLLED(j, BLOCK_M / 8) WW_UNROLLED(e, 2)
    corner[(8 * j + e) * PARTIAL_PITCH + 8 * i] = accum[i / 2][j][i % 2 * 2 + e];
  ww_barrier();
  // `row_of` is its own inverse.
  const int n = threadIdx.x % BLOCK_N, rows = min(p.M - tile.m, BLOCK_M);
#pragma unroll 2
  for (int m = threadIdx.x / BLOCK_N; m < rows; m += THREADS / BLOCK_N) {
    float sum = 0;
    WW_UNROLLED(part, WARPS_K)
      sum += partials[(part * BLOCK_M + TilesOfA::row_of(m)) * PARTIAL_PITCH + TilesOfB::row_of(n)];
    store(p, tile.m + m, tile.n + n, sum);
  }
}
