// The cluster split-K GEMM, as a template over a mainloop, a scheduler and an epilogue.
//
// The CTAs of a cluster share one tile and split its K. Each sends its partial accumulators through
// DSMEM to the CTA that owns them, which reduces them in the order of the ranks.
#pragma once
#include "mainloop.h"
#include "scheduler.h"
#include "stores.h"

template <class Mainloop> struct SplitKLaunch {
  static constexpr int THREADS = 32 * Mainloop::WARPS + 64;  // with the two producer warps
  static constexpr int CTAS_PER_SM = Mainloop::MMA_COLUMNS <= 128 ? 2 : 1;
};

// Fragments are dealt to the ranks in turn. A rank's buffer has a slot for each sender and fragment.
template <int WARPS, int WARP_FRAGMENTS> struct DsmemReduction {
  static constexpr int FRAGMENTS = WARPS * WARP_FRAGMENTS, FRAGMENT_BYTES = 32 * sizeof(float4);

  Divisor ranks;
  ww_u32 rank;
  int offset;  // of the buffer in shared memory

  WW_FUNCTION ww_u32 full() { return shared_start() + BARRIER_BYTES - 8; }
  __device__ int owned() const { return (FRAGMENTS + ranks.value - 1 - rank) / ranks; }
  __device__ int slots() const { return (FRAGMENTS + ranks.value - 1) / ranks; }
  __device__ float4 *buffer() const { return (float4 *)(shared_memory + offset) + threadIdx.x % 32; }
  // A large buffer takes the place of the stages, so it opens only when they are done with.
  __device__ bool reuses_stages() const { return ranks.value > 1 && offset == BARRIER_BYTES; }

  __device__ void init_barrier() const {
    mbarrier_init(full(), 1);
    mbarrier_init_fence();
  }

  __device__ void expect() const { mbarrier_expect_tx(full(), owned() * (ranks.value - 1) * FRAGMENT_BYTES); }

  __device__ __forceinline__ void send(const float (&accum)[WARP_FRAGMENTS][4], int warp) const {
    int owner = warp * WARP_FRAGMENTS % ranks;
    float4 *slot = buffer() + 32 * (rank * slots() + warp * WARP_FRAGMENTS / ranks);
    if (reuses_stages()) cluster_arrive();
    cluster_wait();
#pragma unroll
    for (int i = 0; i < WARP_FRAGMENTS; ++i) {
      // DSMEM is slow, even for a CTA's store to itself.
      if (owner == rank) *slot = {accum[i][0], accum[i][1], accum[i][2], accum[i][3]};
      else st_async_dsmem(map_to_cta(shared_address(slot), owner), accum[i], map_to_cta(full(), owner));
      if (++owner == ranks.value) owner = 0, slot += 32;
    }
    named_barrier<32 * WARPS>();
    // A CTA must stay until its buffer is full, even if this warp has nothing to reduce.
    mbarrier_wait(full(), 0);
  }

  __device__ __forceinline__ void reduce(float (&total)[4], int slot) const {
#pragma unroll 4
    for (int sender = 0; sender < ranks.value; ++sender) {
      const float4 part = buffer()[32 * (sender * slots() + slot)];
      total[0] += part.x, total[1] += part.y, total[2] += part.z, total[3] += part.w;
    }
  }
};

template <class Mainloop, class TileEpilogue, class Scheduler>
WW_FUNCTION void splitk_gemm(const Mainloop &mainloop, const Scheduler &scheduler, Epilogue e, bool out_aligned,
                             int reduction_offset) {
  constexpr int WARPS = Mainloop::WARPS, WARP_FRAGMENTS = Mainloop::MMA_COLUMNS / 8;
  const auto &schedule = scheduler.schedule;
  const int warp = warp_index(), K = mainloop.params.K;
  const ww_u32 split_k = schedule.split_k.value, k_tiles = WW_CEIL_DIV((ww_u32)K, BLOCK_K);
  const Tile tile = scheduler.tile();
  const int first_k_tile = scheduler.first_k_tile(k_tiles), end_k_tile = scheduler.end_k_tile(k_tiles);
  const Pipeline pipeline = {mainloop.params.stages, Mainloop::stage_bytes(schedule.tile_n)};
  const DsmemReduction<WARPS, WARP_FRAGMENTS> reduction = {schedule.split_k, scheduler.rank, reduction_offset};
  const int owned = reduction.owned();

  if (warp == WARPS && elect_one_lane()) {
    mainloop.prefetch_maps();
    reduction.init_barrier();
  }
  pipeline.init_barriers(WARPS / 4);
  __syncthreads();
  if (threadIdx.x == 0) reduction.expect();
  __syncwarp();
  if (split_k > 1 && !reduction.reuses_stages()) cluster_arrive();

  if (warp >= WARPS) {
    if (elect_one_lane()) {
      const bool is_a = warp > WARPS;
      OperandLoader loader = mainloop.loader(pipeline, is_a, schedule.tile_m, schedule.tile_n);
      const int row = is_a ? tile.rows.first : tile.columns.first;
      const int trigger = max(end_k_tile - mainloop.params.pdl_trigger, first_k_tile + 1);
      pdl_wait();
      mainloop.load(loader, row, first_k_tile, trigger);
      pdl_launch_dependents();
      mainloop.load(loader, row, trigger, end_k_tile);
    }
    __syncwarp();
    if (reduction.reuses_stages()) cluster_arrive();
    if (split_k > 1) cluster_wait();
    return;
  }

  const TileEpilogue epilogue(e, tile, out_aligned);
  const int first_k = first_k_tile * BLOCK_K;
  const int own_bytes = 16 * min(mainloop.prefetch_bytes / 16, (min(end_k_tile * BLOCK_K, K) - first_k) / 8);
  mainloop.prefetch(tile.columns, scheduler.shared_out_column(threadIdx.x % 32 * WARPS + warp), first_k, own_bytes);
  epilogue.prefetch_bias(tile.columns.first);
  auto consumer = mainloop.consumer(pipeline, warp, schedule.tile_n, scheduler.rank);
  pdl_wait();

  typename Mainloop::Mma::Accum accum;
  consumer.first_k_tile(accum);
#pragma unroll 2
  for (int k_tile = first_k_tile + 1; k_tile < end_k_tile; ++k_tile) consumer.next_k_tile(accum);
  wgmma_wait(accum);

  if (split_k == 1) {
    const int column = tile.columns.first + TileEpilogue::COLUMNS * warp;
    const auto biases = epilogue.load_biases(column);
    if (epilogue.has_vectors) epilogue.template store_all<true>(accum, biases, tile.rows.first, column);
    else epilogue.template store_all<false>(accum, biases, tile.rows.first, column);
    return;
  }

  reduction.send(accum, warp);
#pragma unroll 2
  for (int slot = warp; slot < owned; slot += WARPS) {
    const int fragment = slot * split_k + scheduler.rank;
    const int row = tile.rows.first + 8 * (fragment % WARP_FRAGMENTS);
    const int column = tile.columns.first + TileEpilogue::COLUMNS * (fragment / WARP_FRAGMENTS);
    const auto biases = epilogue.load_biases(column);
    const auto residuals = epilogue.load_residuals(row, column);
    float total[4] = {};
    reduction.reduce(total, slot);
    if (epilogue.has_vectors) epilogue.template store<true>(total, biases, residuals, row, column);
    else epilogue.template store<false>(total, biases, residuals, row, column);
  }
}
