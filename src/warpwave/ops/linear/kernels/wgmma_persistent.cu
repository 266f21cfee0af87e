// linear for large M on Hopper. Each block stays on its multiprocessor and walks through tiles of
// 128 rows and WIDTH columns: one warpgroup loads, and two multiply 64 rows each.
//
// The two blocks of a cluster share one operand's tile, half loaded by each. A finished tile waits
// in registers, already rounded, and is stored bit by bit during the next tile's products.
#include "epilogue.h"
#include "pipeline.h"

constexpr int TILE_M = 128;
constexpr int WARPS = 8;  // that multiply
constexpr int X_BYTES = TILE_M * ROW_BYTES, WEIGHT_BYTES = WIDTH * ROW_BYTES;
// A warp turns 16 rows by 64 columns at a time from the instruction's layout into rows.
constexpr int CHUNK_COLUMNS = 64, CHUNK_BYTES = 16 * ROW_BYTES;
constexpr int CHUNKS = WW_CEIL_DIV(WIDTH, CHUNK_COLUMNS);

enum Sharing { NOTHING, WEIGHTS, X };

struct Corner { int row, column; };

// Clusters go down a band of tiles, then across it, so that those at work share much in L2.
struct TileOrder {
  int sharing, rank;
  ww_u32 down, across, band;

  __device__ ww_u32 count() const { return down * across; }

  __device__ Corner corner(ww_u32 index) const {
    const ww_u32 top = index / (band * across) * band, within = index - top * across;
    const ww_u32 height = min(band, down - top);
    const int i = top + within % height, j = within / height;
    return {(sharing == WEIGHTS ? 2 * i + rank : i) * TILE_M,
            (sharing == X ? 2 * j + rank : j) * WIDTH};
  }
};

WW_FUNCTION void store_matrices(ww_u32 address, const ww_u32 (&left)[2], const ww_u32 (&right)[2]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
               "r"(left[0]), "r"(left[1]), "r"(right[0]), "r"(right[1]) : "memory");
}

// One warp's 16 rows of a finished tile, on their way to a 16-bit result.
struct Outgoing {
  ww_u32 pairs[WIDTH / 8][2];
  output_t *start;
  int rows = 0, columns;  // that lie inside the result
  int next_chunk = CHUNKS;

  __device__ bool pending() const { return next_chunk < CHUNKS; }

  __device__ __forceinline__ void store_chunk(char *buffer, ww_i64 pitch, bool aligned) {
    const int lane = threadIdx.x % 32, chunk = next_chunk++;
    // A row's 16-byte pieces are swizzled with its number, against bank conflicts.
    const ww_u32 own_row = shared_address(buffer) + lane % 16 * ROW_BYTES;
    __syncwarp();
#pragma unroll
    for (int group = 0; group < WIDTH / 8; group += 2)
      if (group / 8 == chunk)
        store_matrices(own_row + 16 * ((group % 8 + lane / 16) ^ (lane % 8)), pairs[group],
                       pairs[group + 1]);
    __syncwarp();
    output_t *const to = start + chunk * CHUNK_COLUMNS;
    const int width = columns - chunk * CHUNK_COLUMNS;
    if (aligned && columns % 8 == 0) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int row = 4 * i + lane / 8, piece = lane % 8;
        const uint4 values = *(const uint4 *)(buffer + row * ROW_BYTES + 16 * (piece ^ (row % 8)));
        if (row < rows && 8 * piece < width) *(uint4 *)(to + row * pitch + 8 * piece) = values;
      }
    } else {
#pragma unroll 8
      for (int i = 0; i < 32; ++i) {
        const int row = i / 2, column = i % 2 * 32 + lane;
        const output_t value = ((const output_t *)(buffer + row * ROW_BYTES))[column ^ (row % 8 * 8)];
        if (row < rows && column < width) to[row * pitch + column] = value;
      }
    }
  }
};

extern "C" __global__ __launch_bounds__(32 * WARPS + 128, 1) void linear_wgmma_persistent(
    const __grid_constant__ TensorMap x, const __grid_constant__ TensorMap weight, int M, int N,
    int K, int stages, int sharing, int tiles_down, int tiles_across, int band, int prefetch_steps,
    int out_aligned, EPILOGUE_PARAMETERS) {
  release_next_kernel();
  const int warp = warp_index(), lane = threadIdx.x % 32;
  const int cluster_size = sharing == NOTHING ? 1 : 2, rank = blockIdx.x % cluster_size;
  const ww_u32 first_tile = blockIdx.x / cluster_size, clusters = gridDim.x / cluster_size;
  const TileOrder order = {sharing, rank, (ww_u32)tiles_down, (ww_u32)tiles_across, (ww_u32)band};
  const int steps = WW_CEIL_DIV(K, STEP_K);

  Ring ring(stages, X_BYTES + WEIGHT_BYTES);
  if (warp == WARPS && elect_one_lane()) {
    tma_prefetch_map(weight);
    tma_prefetch_map(x);
  }
  ring.init_barriers(WARPS * cluster_size);
  __syncthreads();
  if (sharing != NOTHING) {
    cluster_arrive();
    cluster_wait();
  }

  if (warp >= WARPS) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (warp > WARPS || !elect_one_lane()) return;
    const int x_part = sharing == X ? rank * TILE_M / 2 : 0;
    const int weight_part = sharing == WEIGHTS ? rank * WIDTH / 2 : 0;
    Corner corner = order.corner(first_tile);
    for (int step = 0; step < min(prefetch_steps, steps); ++step)
      tma_prefetch_to_l2(weight, corner.column + weight_part, step * STEP_K);
    wait_for_previous_kernel();
    for (ww_u32 tile = first_tile; tile < order.count();) {
      const int row = corner.row + x_part, column = corner.column + weight_part;
#pragma unroll 1
      for (int k = 0; k < K; k += STEP_K, ring.advance()) {
        const ww_u32 x_to = ring.tiles() + x_part * ROW_BYTES;
        const ww_u32 weight_to = ring.tiles() + X_BYTES + weight_part * ROW_BYTES;
        ring.wait_until_empty();
        barrier_expect_bytes(ring.full(), X_BYTES + WEIGHT_BYTES);
        if (sharing == WEIGHTS) tma_load_for_pair(weight_to, weight, column, k, ring.full());
        else tma_load(weight_to, weight, column, k, ring.full());
        if (sharing == X) tma_load_for_pair(x_to, x, row, k, ring.full());
        else tma_load(x_to, x, row, k, ring.full());
      }
      if ((tile += clusters) < order.count()) corner = order.corner(tile);
    }
    // The block must stay until the other one has made its last arrival on these barriers.
    if (sharing != NOTHING)
      for (int stage = 0; stage < stages; ++stage, ring.advance()) ring.wait_until_empty();
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    char *const buffer =
        shared_memory + BARRIER_BYTES + stages * (X_BYTES + WEIGHT_BYTES) + warp * CHUNK_BYTES;
    const auto release_stage = [&](ww_u32 empty) {
      if (sharing == NOTHING) {
        if (lane == 0) barrier_arrive(empty);
      } else if (lane < 2) {
        barrier_arrive_remote(in_block(empty, lane));
      }
    };
    float sums[WIDTH / 8][4];
    Outgoing outgoing;
    wait_for_previous_kernel();

    for (ww_u32 tile = first_tile; tile < order.count(); tile += clusters) {
      const Corner corner = order.corner(tile);
      ww_u32 previous_empty;
      for (int step = 0; step < steps; ++step, ring.advance()) {
        ring.wait_until_full();
        multiply_stage(sums, ring.tiles() + warp / 4 * 64 * ROW_BYTES, ring.tiles() + X_BYTES,
                       step > 0);
        if (step > 0) release_stage(previous_empty);
        previous_empty = ring.empty();
        if (outgoing.pending()) outgoing.store_chunk(buffer, out_pitch, out_aligned);
      }
      while (outgoing.pending()) outgoing.store_chunk(buffer, out_pitch, out_aligned);
      const int row = corner.row + 16 * warp;
      outgoing.start = out + row * out_pitch + corner.column;
      outgoing.rows = M - row, outgoing.columns = min(N - corner.column, WIDTH);
      wgmma_wait(sums);
      release_stage(previous_empty);

#pragma unroll
      for (int group = 0; group < WIDTH / 8; ++group) {
        const int column = 8 * group + 2 * (lane % 4);
        float values[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const int n = column + i % 2, m = lane / 4 + i / 2 * 8;
          values[i] = finish(sums[group][i], bias_at(bias, bias_step, min(corner.column + n, N - 1)));
          if (sizeof(output_t) == 4 && m < outgoing.rows && n < outgoing.columns)
            outgoing.start[m * out_pitch + n] = WW_NARROW(OUTPUT, values[i]);
        }
        outgoing.pairs[group][0] = pack_output(values[0], values[1]);
        outgoing.pairs[group][1] = pack_output(values[2], values[3]);
      }
      if (sizeof(output_t) == 2) outgoing.next_chunk = 0;
    }
    while (outgoing.pending()) outgoing.store_chunk(buffer, out_pitch, out_aligned);
  }
}
