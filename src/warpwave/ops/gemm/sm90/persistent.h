// The persistent, warp-specialised GEMM, as a template over a mainloop, a scheduler and an epilogue.
//
// Each CTA stays on its SM and walks through the scheduler's tiles. Two producer threads load, and
// each consumer warpgroup multiplies 64 rows. The epilogue of one tile overlaps the mainloop of the
// next.
#pragma once
#include "mainloop.h"
#include "scheduler.h"
#include "stores.h"

template <class Mainloop> struct PersistentLaunch {
  // Two consumer warpgroups need more registers than a CTA starts with, and take them from a third.
  static constexpr bool TRADES_REGISTERS = Mainloop::WARPS == 8;
  static constexpr int PRODUCER_REGISTERS = 40, CONSUMER_REGISTERS = 232;
  static constexpr int THREADS = 32 * Mainloop::WARPS + (TRADES_REGISTERS ? 128 : 64);
  static constexpr int CTAS_PER_SM = !TRADES_REGISTERS && Mainloop::MMA_COLUMNS <= 128 ? 2 : 1;
};

#define PERSISTENT_KERNEL(Mainloop) \
  WW_KERNEL_SHARING(PersistentLaunch<Mainloop>::THREADS, PersistentLaunch<Mainloop>::CTAS_PER_SM)

template <class Mainloop, class Scheduler>
WW_FUNCTION void produce_tiles(const Mainloop &mainloop, const Scheduler &scheduler, Pipeline pipeline,
                               bool is_a, int k_tiles) {
  const auto &schedule = scheduler.schedule;
  // CTAs along N share A, and those along M share B.
  OperandLoader loader = mainloop.loader(
      pipeline, is_a, is_a ? schedule.tile_m : schedule.tile_n, is_a ? scheduler.rank_n() : scheduler.rank_m(),
      is_a ? schedule.cluster_n_bits : schedule.cluster_m_bits, scheduler.multicast_mask(is_a));
  Tile tile = scheduler.tile(scheduler.first);
  loader.compute_now(is_a ? tile.rows.first : tile.columns.first);
  cluster_wait();
  if (!elect_one_lane()) return;

  int k_tile = min(mainloop.early_k_tiles(is_a), k_tiles);
  mainloop.load(loader, tile.item, is_a ? tile.rows.first : tile.columns.first, 0, k_tile);
  pdl_wait();
  for (ww_u32 index = scheduler.first; scheduler.has(index); k_tile = 0) {
    const int row = is_a ? tile.rows.first : tile.columns.first;
    const int trigger = max(k_tiles - mainloop.params.pdl_trigger, max(k_tile, 1));
    index += scheduler.stride;
    mainloop.load(loader, tile.item, row, k_tile, trigger);
    if (!scheduler.has(index)) pdl_launch_dependents();
    mainloop.load(loader, tile.item, row, trigger, k_tiles);
    if (scheduler.has(index)) tile = scheduler.tile(index);
  }
  // The CTA must stay until the others have made their last arrival on these barriers.
  if (scheduler.cluster_size() > 1) loader.producer.wait_until_all_empty();
}

template <class Mainloop, class Scheduler, class TileEpilogue>
WW_FUNCTION void consume_tiles(const Mainloop &mainloop, const Scheduler &scheduler, TileEpilogue &epilogue,
                               Pipeline pipeline, int warp, int k_tiles) {
  // The epilogue's buffers follow the stages. Or they make room for one more, and a warpgroup borrows
  // its own rows of A from a stage that it has done with. A tile then has more k-tiles than chunks.
  const bool borrows = scheduler.schedule.borrows_stage;
  const auto buffer = [&](int stage) {
    return shared_memory + BARRIER_BYTES + (borrows ? stage : pipeline.stages) * Mainloop::STAGE_BYTES +
           warp * TileEpilogue::CHUNK_BYTES;
  };
  auto consumer = mainloop.consumer(pipeline, warp, scheduler.cluster_size());
  typename Mainloop::Mma::Accum accum;
  cluster_wait();
  pdl_wait();

  for (ww_u32 index = scheduler.first; scheduler.has(index); index += scheduler.stride) {
    consumer.first_k_tile(accum);
    int k_tile = 1;
#pragma unroll 1
    while (epilogue.is_pending()) {
      const bool multiplies = k_tile < k_tiles;
      if (multiplies) consumer.start_next_k_tile(accum);
      if (borrows) warpgroup_barrier();
      else if (multiplies) consumer.release_previous_stage();
      epilogue.store_chunk(buffer(consumer.previous_stage));
      if (borrows) async_proxy_fence(), warpgroup_barrier(), consumer.release_previous_stage();
      if (multiplies) consumer.advance(), ++k_tile;
    }
    epilogue.start_loads(scheduler.tile(index), warp);
#pragma unroll 2
    for (; k_tile < k_tiles; ++k_tile) consumer.next_k_tile(accum);
    const Tile tile = scheduler.tile(index);
    epilogue.locate(tile, warp);
    consumer.finish(accum);
    epilogue.apply(accum, tile, warp);
  }
  if (borrows) warpgroup_barrier();  // and no load is left to land in any stage
  while (epilogue.is_pending()) epilogue.store_chunk(buffer(0));
}

// Beside two sets of accumulators there are no registers for a result that waits, so it is stored at once.
template <class Mainloop, class Scheduler, class TileEpilogue>
WW_FUNCTION void consume_and_store_tiles(const Mainloop &mainloop, const Scheduler &scheduler, TileEpilogue &epilogue,
                                         Pipeline pipeline, int warp, int k_tiles) {
  char *const buffer = shared_memory + BARRIER_BYTES + pipeline.stages * Mainloop::STAGE_BYTES + warp * TileEpilogue::CHUNK_BYTES;
  auto consumer = mainloop.consumer(pipeline, warp, scheduler.cluster_size());
  cluster_wait();
  pdl_wait();
  for (ww_u32 index = scheduler.first; scheduler.has(index); index += scheduler.stride) {
    typename Mainloop::Mma::Accum accum;
    consumer.multiply(accum, 0, k_tiles);
    const Tile tile = scheduler.tile(index);
    epilogue.locate(tile, warp);
    epilogue.apply(accum, tile, warp);
    if (sizeof(output_t) == 2) WW_UNROLLED(chunk, TileEpilogue::CHUNKS) epilogue.store_chunk(buffer);
  }
}

template <class Mainloop, class Scheduler, class TileEpilogue>
WW_FUNCTION void persistent_gemm(const Mainloop &mainloop, const Scheduler &scheduler, TileEpilogue &epilogue) {
  typedef PersistentLaunch<Mainloop> Launch;
  constexpr int WARPS = Mainloop::WARPS;
  // A CTA starts only as the last launch's leaves, so all up to the first load is waited for.
  const int warp = warp_index(), k_tiles = WW_CEIL_DIV(mainloop.params.K, BLOCK_K);
  const Pipeline pipeline = {mainloop.params.stages, Mainloop::STAGE_BYTES};
  const int releases = WARPS / 4 * Mainloop::Mma::releases(scheduler.cluster_size());
  if (warp < WARPS) pipeline.init_barriers(Mainloop::PRODUCERS, releases, warp, WARPS);
  else if (warp <= WARPS + 1) mainloop.prefetch_map(warp > WARPS);
  __syncwarp();
  cluster_arrive();  // each role waits once it has done all that needs no barrier

  if (warp >= WARPS) {
    if constexpr (Launch::TRADES_REGISTERS) setmaxnreg_dec<Launch::PRODUCER_REGISTERS>();
    if constexpr (Mainloop::IS_QUANTIZED)
      if (warp == WARPS + 2) return mainloop.produce_scales(pipeline, scheduler, k_tiles);
    if (warp > WARPS + 1) return cluster_wait();
    produce_tiles(mainloop, scheduler, pipeline, warp > WARPS, k_tiles);
  } else {
    if constexpr (Launch::TRADES_REGISTERS) setmaxnreg_inc<Launch::CONSUMER_REGISTERS>();
    if constexpr (Mainloop::IS_QUANTIZED) consume_and_store_tiles(mainloop, scheduler, epilogue, pipeline, warp, k_tiles);
    else consume_tiles(mainloop, scheduler, epilogue, pipeline, warp, k_tiles);
  }
}
