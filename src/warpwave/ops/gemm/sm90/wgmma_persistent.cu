// For large M on Hopper. Each block stays on its SM and walks through tiles of
// up to BLOCK_M rows and MMA_N columns: two threads load, and each warpgroup multiplies 64 rows.
//
// A cluster works on neighbouring tiles, and each block loads a part of what it shares with the
// others. A finished tile waits in registers, already rounded, and is stored bit by bit during the
// next tile's products. Either operand may lie by columns, and the tiles may be those of a batch.
#include "../epilogue.h"
#include "pipeline.h"

#ifndef ENTRY  // a convolution has its own way to load the operands
#define ENTRY gemm_wgmma_persistent
#define MORE_PARAMETERS
#define LOAD_STEPS producer.load
#endif

constexpr int WARPS = BLOCK_M / 16;  // that multiply
// Two warpgroups need more registers than a block starts with, and take them from a third.
constexpr bool TRADES_REGISTERS = WARPS == 8;
constexpr int THREADS = 32 * WARPS + (TRADES_REGISTERS ? 128 : 64);
constexpr int CTAS_PER_SM = !TRADES_REGISTERS && MMA_N <= 128 ? 2 : 1;
constexpr int A_BYTES = BLOCK_M * ROW_BYTES, B_BYTES = MMA_N * ROW_BYTES;
// A warp turns 16 rows by 64 columns at a time from the instruction's layout into rows.
constexpr int CHUNK_COLUMNS = 64, CHUNK_BYTES = 16 * ROW_BYTES;
constexpr int CHUNKS = WW_CEIL_DIV(MMA_N, CHUNK_COLUMNS);

struct Place { int row, column; };
struct Tile { Span rows, columns; };

// Clusters go down a band of tiles, then across it, so that those at work share much in L2.
struct TileOrder {
  ww_u32 count;                        // this and the rest in the tiles of whole clusters
  Divisor band_tiles, height, last_height;

  __device__ Place place(ww_u32 index) const {
    const ww_u32 group_m = index / band_tiles, within = index % band_tiles;
    const Divisor rows = (group_m + 1) * band_tiles.value <= count ? height : last_height;
    return {(int)(group_m * height.value + within % rows), (int)(within / rows)};
  }
};

// With a branch in its place, the compiler would put each load off until its store.
WW_FUNCTION void store_if(bool wanted, void *address, uint4 words) {
  asm volatile("{.reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.v4.b32 [%1], {%2, %3, %4, %5};}"
               ::"r"((int)wanted), "l"(address), "r"(words.x), "r"(words.y), "r"(words.z),
               "r"(words.w));
}

WW_FUNCTION void stmatrix_x4(ww_u32 address, const ww_u32 (&left)[2], const ww_u32 (&right)[2]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
               "r"(left[0]), "r"(left[1]), "r"(right[0]), "r"(right[1]) : "memory");
}

// One warp's 16 rows of a finished tile, on their way to a 16-bit result.
struct Outgoing {
  ww_u32 pairs[MMA_N / 8][2];
  output_t *start;
  int rows = 0, columns;  // that lie inside the result
  int next_chunk = CHUNKS;

  __device__ bool pending() const { return next_chunk < CHUNKS; }

  __device__ __forceinline__ void store_chunk(char *buffer, ww_i64 row_stride, bool aligned) {
    const int lane = threadIdx.x % 32, chunk = next_chunk++;
    // A row's 16-byte pieces are swizzled with its number, against bank conflicts.
    const ww_u32 own_row = shared_address(buffer) + lane % 16 * ROW_BYTES;
    __syncwarp();
#pragma unroll
    for (int group = 0; group < MMA_N / 8; group += 2)
      if (group / 8 == chunk)
        stmatrix_x4(own_row + 16 * ((group % 8 + lane / 16) ^ (lane % 8)), pairs[group],
                    pairs[group + 1]);
    __syncwarp();
    output_t *const to = start + chunk * CHUNK_COLUMNS;
    const int width = columns - chunk * CHUNK_COLUMNS;
    if (aligned && columns % 8 == 0) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int row = 4 * i + lane / 8, piece = lane % 8;
        const uint4 values = *(const uint4 *)(buffer + row * ROW_BYTES + 16 * (piece ^ (row % 8)));
        store_if(row < rows && 8 * piece < width, to + row * row_stride + 8 * piece, values);
      }
    } else {
#pragma unroll 8
      for (int i = 0; i < 32; ++i) {
        const int row = i / 2, column = i % 2 * 32 + lane;
        const output_t *const swizzled = (const output_t *)(buffer + row * ROW_BYTES);
        const output_t value = swizzled[column ^ (row % 8 * 8)];
        if (row < rows && column < width) to[row * row_stride + column] = value;
      }
    }
  }
};

extern "C" __global__ __launch_bounds__(THREADS, CTAS_PER_SM) void ENTRY(
    const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, int M, int N,
    int K, int tile_m, int tile_n, int stages, int down_bits, int across_bits, int tiles,
    Divisor band_tiles, Divisor group_m, Divisor last_band, int prefetch_bytes, int lead,
    const input_t *b_rows, ww_i64 b_row_stride, int out_aligned, EPILOGUE_PARAMETERS,
    Divisor item_tiles, int x_moves, int weight_moves, ww_i64 out_batch_stride MORE_PARAMETERS) {
  // A block starts only as the last launch's leaves, so all up to the first load is waited for.
  const int warp = warp_index(), lane = threadIdx.x % 32;
  const int cluster_down = 1 << down_bits, cluster_across = 1 << across_bits;
  const ww_u32 cluster_size = cluster_down * cluster_across, rank = rank_in_cluster();
  const int rank_down = rank & (cluster_down - 1), rank_across = rank >> down_bits;
  const ww_u32 first_tile = cluster_index(), clusters = cluster_count();
  const TileOrder order = {BATCHED ? item_tiles.value : tiles, band_tiles, group_m, last_band};
  const ww_u32 all_tiles = tiles;
  const auto item_of = [&](ww_u32 tile) { return BATCHED ? tile / item_tiles : 0; };
  const auto spans_of = [&](ww_u32 tile) -> Tile {
    const Place cluster = order.place(tile - item_of(tile) * order.count);
    return {row_span(cluster.row * cluster_down + rank_down, tile_m, M),
            column_span(cluster.column * cluster_across + rank_across, tile_n, N)};
  };
  const int steps = WW_CEIL_DIV(K, STEP_K);

  const Pipeline pipeline = {stages, A_BYTES + B_BYTES};
  if (warp == WARPS && elect_one_lane()) {
    tma_prefetch_map(b);
    tma_prefetch_map(a);
  }
  pipeline.init_barriers(WARPS / 4 * cluster_size);
  __syncthreads();
  if (cluster_size > 1) cluster_arrive();

  if (warp >= WARPS) {
    if constexpr (TRADES_REGISTERS) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (cluster_size > 1) cluster_wait();
    if (warp > WARPS + 1 || !elect_one_lane()) return;
    const bool is_a = warp > WARPS;
    const ww_u32 first_row_ranks = down_bits == 0 ? 0xff : down_bits == 1 ? 0x55 : 0x11;
    const ww_u16 sharers = is_a ? (first_row_ranks << rank_down) & ((1 << cluster_size) - 1)
                                : ((1 << cluster_down) - 1) << (rank - rank_down);
    // The blocks that share an operand each load some of its rows, or of its slabs' columns.
    const bool by_columns = is_a ? A_MN_MAJOR : B_MN_MAJOR;
    const int lines_m = A_MN_MAJOR ? STEP_K : tile_m, lines_n = B_MN_MAJOR ? STEP_K : tile_n;
    const int part = is_a ? rank_across * lines_m >> across_bits : rank_down * lines_n >> down_bits;
    Producer producer = {pipeline, is_a ? a : b, (is_a ? 0 : A_BYTES) + part * ROW_BYTES,
                         (is_a ? tile_m : tile_n) * ROW_BYTES,
                     sharers == 1 << rank ? (ww_u16)0 : sharers,
                     by_columns ? (is_a ? BLOCK_M : MMA_N) / SLAB_ROWS : 0, part};
    const int release_step = max(steps - lead, 1);
    Tile spans = spans_of(first_tile);
    pdl_wait();
    for (ww_u32 tile = first_tile; tile < all_tiles;) {
      const int row = (is_a ? spans.rows.first : spans.columns.first) + (by_columns ? 0 : part);
      producer.item = item_of(tile) * (is_a ? x_moves : weight_moves);
      tile += clusters;
      LOAD_STEPS(row, 0, release_step);
      if (tile >= all_tiles) pdl_launch_dependents();
      LOAD_STEPS(row, release_step, steps);
      if (tile < all_tiles) spans = spans_of(tile);
    }
    // The block must stay until the others have made their last arrival on these barriers.
    if (cluster_size > 1) producer.wait_until_all_empty();
  } else {
    if constexpr (TRADES_REGISTERS) asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    char *const buffer =
        shared_memory + BARRIER_BYTES + stages * (A_BYTES + B_BYTES) + warp * CHUNK_BYTES;
    Consumer consumer(pipeline, warp / 4 * 64 * ROW_BYTES, A_BYTES, cluster_size, 0);
    Accum accum;
    Outgoing outgoing;
    if (prefetch_bytes) {
      // The blocks that need the same weights share out their rows, to prefetch the start of each.
      const Span columns = spans_of(first_tile).columns;
      const int sharer = order.place(first_tile).row;
      const int i = ((lane * WARPS + warp) * group_m.value + sharer % group_m) * cluster_down + rank_down;
      if (i < columns.size)
        bulk_prefetch_to_l2(b_rows + (columns.first + i) * b_row_stride, prefetch_bytes);
    }
    if (cluster_size > 1) cluster_wait();
    pdl_wait();

    for (ww_u32 tile = first_tile; tile < all_tiles; tile += clusters) {
      consumer.first_step(accum);
      int step = 1;
#pragma unroll 1
      while (outgoing.pending()) {
        if (step < steps) consumer.next_step(accum), ++step;
        outgoing.store_chunk(buffer, out_row_stride, out_aligned);
      }
#pragma unroll 2
      for (; step < steps; ++step) consumer.next_step(accum);
      const auto [rows, columns] = spans_of(tile);
      outgoing.start = out + (rows.first + 16 * warp) * out_row_stride + columns.first;
      if (BATCHED) outgoing.start += item_of(tile) * out_batch_stride;
      outgoing.rows = rows.size - 16 * warp, outgoing.columns = columns.size;
      consumer.finish_steps(accum);

#pragma unroll
      for (int group = 0; group < MMA_N / 8; ++group) {
        const int column = 8 * group + 2 * (lane % 4);
        float values[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const int n = column + i % 2, m = lane / 4 + i / 2 * 8;
          const float shift = bias_at(bias, bias_stride, min(columns.first + n, N - 1));
          values[i] = finish(accum[group][i], shift);
          if (sizeof(output_t) == 4 && m < outgoing.rows && n < outgoing.columns)
            outgoing.start[m * out_row_stride + n] = WW_NARROW(OUTPUT, values[i]);
        }
        outgoing.pairs[group][0] = pack_output(values[0], values[1]);
        outgoing.pairs[group][1] = pack_output(values[2], values[3]);
      }
      if (sizeof(output_t) == 2) outgoing.next_chunk = 0;
    }
    while (outgoing.pending()) outgoing.store_chunk(buffer, out_row_stride, out_aligned);
  }
}
