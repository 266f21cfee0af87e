// The cluster split-K GEMM, as a template over a mainloop, a scheduler and an epilogue.
//
// The CTAs of a cluster share one tile and split its K. Each sends its partial accumulators through
// DSMEM to the CTA that owns them, which reduces them in the order of the ranks.
#pragma once
#include "mainloop.h"
#include "scheduler.h"
#include "stores.h"

enum NamedBarrier { BARRIERS_READY, PARTIALS_STORED };

template <class Mainloop> struct SplitKLaunch {
  static constexpr int THREADS = 32 * (Mainloop::WARPS + Mainloop::PRODUCER_WARPS);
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

  // After a barrier of the CTA, or racecheck sees a race with the initialisation.
  __device__ void expect_partials() const {
    mbarrier_expect_tx(full(), owned() * (ranks.value - 1) * FRAGMENT_BYTES);
  }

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
    named_barrier<PARTIALS_STORED, 32 * WARPS>();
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

// A producer warp's work. A mainloop that does not load by TMA overloads this.
template <class Mainloop, class Wait>
WW_FUNCTION void produce(const Mainloop &mainloop, Pipeline pipeline, SplitKPart part, int warp,
                         Wait wait_for_barriers) {
  if constexpr (Mainloop::IS_QUANTIZED)
    if (warp == 2) return mainloop.produce_scales(pipeline, part, wait_for_barriers);
  const bool is_a = warp > 0;
  mainloop.prefetch_map(is_a);
  OperandLoader loader = mainloop.loader(pipeline, is_a, part.tile_m, part.tile_n);
  const int row = is_a ? part.tile.rows.first : part.tile.columns.first;
  const int early = min(part.first_k_tile + mainloop.early_k_tiles(is_a), part.end_k_tile);
  const int trigger = max(part.end_k_tile - mainloop.params.pdl_trigger, max(early, part.first_k_tile + 1));
  loader.compute_now(row + trigger);
  wait_for_barriers();
  if (elect_one_lane()) {
    mainloop.load(loader, row, part.first_k_tile, early);
    pdl_wait();
    mainloop.load(loader, row, early, trigger);
    pdl_launch_dependents();
    mainloop.load(loader, row, trigger, part.end_k_tile);
  }
}

template <class Mainloop, class TileEpilogue, class Scheduler>
WW_FUNCTION void splitk_gemm(const Mainloop &mainloop, const Scheduler &scheduler, Epilogue e, bool out_aligned,
                             int reduction_offset) {
  constexpr int WARPS = Mainloop::WARPS, WARP_FRAGMENTS = Mainloop::MMA_COLUMNS / 8;
  constexpr int THREADS = SplitKLaunch<Mainloop>::THREADS;
  const auto &schedule = scheduler.schedule;
  const int warp = warp_index(), K = mainloop.params.K;
  const ww_u32 split_k = schedule.split_k.value, k_tiles = WW_CEIL_DIV((ww_u32)K, BLOCK_K);
  const SplitKPart part = scheduler.part(k_tiles);
  const Tile tile = part.tile;
  const Pipeline pipeline = {mainloop.params.stages, Mainloop::stage_bytes(schedule.tile_n)};
  const DsmemReduction<WARPS, WARP_FRAGMENTS> reduction = {schedule.split_k, scheduler.rank, reduction_offset};
  const int owned = reduction.owned();

  if (warp >= WARPS) {
    produce(mainloop, pipeline, part, warp - WARPS, [&] {
      __syncwarp();
      if (split_k > 1 && !reduction.reuses_stages()) cluster_arrive();
      named_barrier<BARRIERS_READY, THREADS>();
    });
    __syncwarp();
    if (reduction.reuses_stages()) cluster_arrive();
    if (split_k > 1) cluster_wait();
    return;
  }

  mainloop.prefetch(tile.columns, scheduler.shared_out_column(threadIdx.x / 2),
                    (part.first_k_tile + threadIdx.x % 2) * BLOCK_K);
  if (warp == WARPS - 1 && elect_one_lane()) reduction.init_barrier();
  pipeline.init_barriers(Mainloop::PRODUCERS, WARPS / 4 * Mainloop::Mma::releases(1), warp, WARPS);
  named_barrier<BARRIERS_READY, THREADS>();
  if (warp == WARPS - 1 && elect_one_lane()) reduction.expect_partials();
  __syncwarp();
  if (split_k > 1 && !reduction.reuses_stages()) cluster_arrive();

  const TileEpilogue epilogue(e, tile, out_aligned);
  epilogue.prefetch_bias(tile.columns.first);
  auto consumer = mainloop.consumer(pipeline, warp, schedule.tile_n, scheduler.rank);
  pdl_wait();

  typename Mainloop::Mma::Accum accum;
  consumer.multiply(accum, part.first_k_tile, part.end_k_tile);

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
