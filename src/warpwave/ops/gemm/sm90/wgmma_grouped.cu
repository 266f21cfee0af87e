// The persistent grouped GEMM on Hopper, for dense or quantised weights. As in wgmma_splitk.cu the operands
// are swapped, so a tile's rows of A are the instruction's columns. Each tile takes the narrowest
// instruction that covers them, in steps of ROW_STEP, and so a group of any size wastes little.
//
// A tile has BLOCK_N rows of B, and each of the WARPGROUPS has one or two instructions of 64. In the
// producer warpgroup, one thread loads B by TMA and one warp its scales. The other two warps gather A with
// cp.async or, without GATHERS, load it by TMA in boxes of ROW_STEP rows.
//
// With a CLUSTER of two, the CTAs share a row tile out, and each multicasts half of their B.
#include "../grouped/row_tiles.h"
#include "ptx/async_copy.h"
#include "stores.h"

constexpr int MMAS = BLOCK_N / 64 / WARPGROUPS, WARPS = 4 * WARPGROUPS, THREADS = 32 * WARPS + 128;
enum ProducerWarp { LOADS_B, LOADS_SCALES, LOADS_A };
constexpr int GATHERING_THREADS = 64, PASS_ROWS = GATHERING_THREADS / 8;
// Many accumulators need more registers than a CTA starts with.
constexpr bool TRADES_REGISTERS = MMAS * BLOCK_M / 2 > 112;
constexpr int PRODUCER_REGISTERS = 56, CONSUMER_REGISTERS = 224;

struct TileStore {
  Epilogue e;
  Tile tile;
  int warp;
  char *buffers;

  template <int COUNT> __device__ __forceinline__ void operator()(const float (&accum)[MMAS][COUNT][4]) const {
    const TransposingEpilogue direct(e, tile, false);
    const int first = tile.columns.first + warp / 4 * OUT_COLUMNS(64 * MMAS);
    const auto column = [&](int i) { return first + OUT_COLUMNS(64 * i + 16 * (warp % 4)); };
    TransposingEpilogue::Biases biases[MMAS];
    WW_UNROLLED(i, MMAS) biases[i] = direct.load_biases(column(i));
    if constexpr (VECTOR_STORES) {
      StagingEpilogue<MMAS>::store(e, accum, biases, tile, first, buffers + warp / 4 * StagingEpilogue<MMAS>::BYTES);
    } else {
      WW_UNROLLED(fragment, COUNT) if (8 * fragment < tile.rows.size)
        WW_UNROLLED(i, MMAS) direct.store<false>(accum[i][fragment], biases[i], {}, tile.rows.first + 8 * fragment, column(i));
    }
  }
};

// Runs the consumer's mainloop for the fewest ROWS that are enough.
template <int ROWS = ROW_STEP, class TileConsumer, class Result>
WW_FUNCTION void narrowest_mainloop(TileConsumer &consumer, int rows, int k_tiles, Result &result) {
  if (ROWS == BLOCK_M || rows <= ROWS) consumer.template mainloop<ROWS>(k_tiles, result);
  else if constexpr (ROWS < BLOCK_M) narrowest_mainloop<ROWS + ROW_STEP>(consumer, rows, k_tiles, result);
}

#ifdef B_FORMAT
#include "dequantizing.h"
constexpr bool IS_QUANTIZED = true;
constexpr int SLOT_BYTES = Slot::BYTES, B_COLUMNS = B_ROW_BYTES;  // in the elements of its tensor map

struct TileConsumer {
  static constexpr int RELEASES = 128;
  Pipeline pipeline;

  __device__ __forceinline__ void multiply(int k_tiles, const TileStore &store) {
    narrowest_mainloop(*this, store.tile.rows.size, k_tiles, store);
  }

  template <int ROWS> __device__ __forceinline__ void mainloop(int k_tiles, const TileStore &store) {
    float accum[1][ROWS / 8][4];
    DequantizingConsumer consumer = {{pipeline, 1}, GATHERS};
    consumer.multiply(accum[0], 0, k_tiles);
    consumer.release(consumer.pipeline.stage);
    pipeline = consumer.pipeline;
    pipeline.advance();
    store(accum);
  }
};

#else
constexpr bool IS_QUANTIZED = false;
constexpr int B_BYTES = BLOCK_N * ROW_BYTES, A_BOXES = 1, A_BOX_BYTES = BLOCK_M * ROW_BYTES;
constexpr int SLOT_BYTES = 0, B_COLUMNS = BLOCK_K;

struct TileConsumer : Consumer<MmaType::INPUT, BLOCK_M> {
  static constexpr int RELEASES = CLUSTER;

  __device__ TileConsumer(Pipeline pipeline) : Consumer(pipeline, warp_index() / 4 * MMAS * BOX_BYTES, B_BYTES, CLUSTER, 0) {}

  // All sizes share their accumulators, and so one copy of the epilogue.
  __device__ __forceinline__ void multiply(int k_tiles, const TileStore &store) {
#if __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ < 9
    // This ptxas serialises the wgmma unless the accumulators are defined before the branch.
    Accum accum[MMAS] = {};
    WW_UNROLLED(i, MMAS) wgmma_fence_operand(accum[i]);
#else
    Accum accum[MMAS];
#endif
    narrowest_mainloop(*this, store.tile.rows.size, k_tiles, accum);
    store(accum);
  }

  template <int ROWS> __device__ __forceinline__ void mainloop(int k_tiles, Accum (&accum)[MMAS]) {
    typedef float Fragments[ROWS / 8][4];
#pragma unroll 1
    for (int k_tile = 0; k_tile < k_tiles; ++k_tile, advance()) {
      const ww_u32 along = pipeline.stage * (pipeline.stage_bytes / 16);
      mbarrier_wait(pipeline.barrier(FULL), pipeline.phase);
      if (GATHERS) async_proxy_fence();
      wgmma_fence();
      WW_UNROLLED(k, BLOCK_K / 16) WW_UNROLLED(i, MMAS)
        Wgmma<MmaType::INPUT, ROWS>::template mma<false, false>((Fragments &)accum[i], desc_a + along + i * BOX_BYTES / 16 + 2 * k,
                                                                desc_b + along + 2 * k, k_tile > 0 || k > 0);
      wgmma_commit();
      wgmma_wait_for_all_but_last();
      if (k_tile > 0) release_previous_stage();
    }
    WW_UNROLLED(i, MMAS) wgmma_wait((Fragments &)accum[i]);
    release_previous_stage();
  }
};
#endif

constexpr int STAGE_BYTES = B_BYTES + A_BOXES * A_BOX_BYTES + SLOT_BYTES;

typedef struct {
  int N, K, tile_n, column_tiles, k_tiles, stages, a_row_bytes;
  int b_bytes;      // of its box, which a narrow B does not fill
  int reads_early;  // the schedule and B
  int streams_weights;
} GroupedParams;

struct GroupedScheduler {
  Grouping groups;
  const GroupedParams &params;

  // `visit(group, tile)` for each of this CTA's tiles.
  template <class Visit> __device__ __forceinline__ void for_each(bool has_waited, Visit visit) const {
#pragma unroll 1
    for (ww_u32 index = blockIdx.x / CLUSTER;; index += gridDim.x / CLUSTER) {
      const GroupTile own = nth_group_tile(groups, index, params.column_tiles, has_waited);
      if (is_idle(own)) return;
      const Span columns = span_of<CONTIGUOUS_ALIGNMENT>(own.column_tile, params.tile_n, params.N);
      const int rows = own.end - own.first, half = min(WW_CEIL_DIV(rows, CLUSTER * ROW_STEP) * ROW_STEP, rows);
      visit(own.group, Tile{blockIdx.x % CLUSTER ? Span{own.first + half, rows - half} : Span{own.first, half}, columns, 0});
    }
  }
};

WW_FUNCTION void produce_b(const GroupedScheduler &scheduler, Pipeline pipeline, const TensorMap &map) {
  const GroupedParams &params = scheduler.params;
  const TmaOptions options = {CLUSTER > 1 ? (1 << CLUSTER) - 1 : 0, (bool)params.streams_weights};
  const int rank = blockIdx.x % CLUSTER;
  Producer producer = {pipeline, rank * params.b_bytes / CLUSTER, params.b_bytes};
  if (!params.reads_early) pdl_wait();
  scheduler.for_each(false, [&](int group, Tile tile) {
    producer.fill(0, params.k_tiles, [&](ww_u32 to, int k, ww_u32 full) {
      const int column = k / BLOCK_K * B_COLUMNS, row = tile.columns.first + rank * params.tile_n / CLUSTER;
      if (GATED) tma_load(to, map, {column, 0, 0, row / 8, group}, full, options);
      else tma_load(to, map, {column, row, group}, full, options);
    });
  });
  // The CTA must stay until the other has made its last arrival on these barriers.
  if (CLUSTER > 1) producer.wait_until_all_empty();
}

WW_FUNCTION void produce_a(const GroupedScheduler &scheduler, Pipeline pipeline, const TensorMap &map) {
  Producer producer = {pipeline, B_BYTES};
  scheduler.for_each(true, [&](int, Tile tile) {
    producer.bytes = A_BOXES * WW_CEIL_DIV(tile.rows.size, ROW_STEP) * ROW_STEP * ROW_BYTES;
    producer.fill(0, scheduler.params.k_tiles, [&](ww_u32 to, int k, ww_u32 full) {
#pragma unroll 1
      for (int row = 0; row < tile.rows.size; row += ROW_STEP) WW_UNROLLED(box, A_BOXES)
        tma_load(to + box * A_BOX_BYTES + row * ROW_BYTES, map, {k * A_BOXES + box * BLOCK_K, tile.rows.first + row}, full, {});
    });
  });
}

// Eight threads copy a row of a k-tile, into the layout that TMA's swizzle would give it. The rows past a
// tile's end keep what they held, and lead only to accumulators that are dropped.
WW_FUNCTION void gather_a(const GroupedScheduler &scheduler, Pipeline pipeline, const input_t *a) {
  const GroupedParams &params = scheduler.params;
  const int row = threadIdx.x % GATHERING_THREADS / 8, vector = threadIdx.x % 8;
  const ww_u32 own = shared_start() + BARRIER_BYTES + B_BYTES + row * ROW_BYTES + 16 * (vector ^ row);
  scheduler.for_each(true, [&](int, Tile tile) {
    ww_u32 sources[BLOCK_M / PASS_ROWS];
    WW_UNROLLED(pass, BLOCK_M / PASS_ROWS)
      sources[pass] = scheduler.groups.sources[tile.rows.first + min(row + pass * PASS_ROWS, tile.rows.size - 1)];
#pragma unroll 1
    for (int k_tile = 0; k_tile < params.k_tiles; ++k_tile, pipeline.advance()) {
      const int k = k_tile * A_BOXES * BLOCK_K + 8 * vector;
      const ww_u32 to = own + pipeline.stage * STAGE_BYTES;
      mbarrier_wait(pipeline.barrier(EMPTY), pipeline.phase ^ 1);
      WW_UNROLLED(pass, BLOCK_M / PASS_ROWS) {
        if (pass % 2 == 0 && pass * PASS_ROWS >= tile.rows.size) break;
        const input_t *from;  // or the compiler would keep two registers for each row
        asm volatile("mad.wide.u32 %0, %1, %2, %3;" : "=l"(from) : "r"(sources[pass]), "r"(params.a_row_bytes), "l"(a + k));
        WW_UNROLLED(box, A_BOXES)
          cp_async_or_zero<16>(to + box * A_BOX_BYTES + pass * PASS_ROWS * ROW_BYTES, from + box * BLOCK_K, k + box * BLOCK_K < params.K);
      }
      cp_async_arrive(pipeline.barrier(FULL));
    }
  });
  cp_async_commit();
  cp_async_wait<0>();
}

WW_FUNCTION void consume(const GroupedScheduler &scheduler, Pipeline pipeline, Epilogue e, int warp) {
  const GroupedParams &params = scheduler.params;
  TileConsumer consumer = {pipeline};
  scheduler.for_each(true, [&](int group, Tile tile) {
    tile.rows.size = __shfl_sync(~0u, tile.rows.size, 0);  // so that the compiler sees that the warp agrees
    Epilogue of_group = e;
    of_group.bias += group * scheduler.groups.layout.bias_stride;
    consumer.multiply(params.k_tiles, {of_group, tile, warp, shared_memory + BARRIER_BYTES + params.stages * STAGE_BYTES});
  });
}

WW_KERNEL_SHARING(THREADS, 1)
void gemm_wgmma_grouped(const __grid_constant__ TensorMap a_map, const __grid_constant__ TensorMap b_map, const input_t *a,
                        const __grid_constant__ GroupedParams params,
#ifdef B_FORMAT
                        SCALE_PARAMETERS,
#endif
                        EPILOGUE_PARAMETERS GROUP_PARAMETERS) {
  OPEN_GROUPS(groups);
  const GroupedScheduler scheduler = {groups, params};
  const int warp = warp_index(), role = warp - WARPS;
  Pipeline pipeline = {params.stages, STAGE_BYTES};
  constexpr int PRODUCERS = 1 + 32 * IS_QUANTIZED + (GATHERS ? GATHERING_THREADS : 1);
  if (warp < WARPS) pipeline.init_barriers(PRODUCERS, WARPGROUPS * TileConsumer::RELEASES, warp, WARPS);
  else if ((role == LOADS_B || (role == LOADS_A && !GATHERS)) && elect_one_lane()) tma_prefetch_map(role == LOADS_B ? b_map : a_map);
  if (CLUSTER > 1) __syncwarp(), cluster_arrive(), cluster_wait();
  else ww_barrier();

  if (warp < WARPS) {
    if constexpr (TRADES_REGISTERS) setmaxnreg_inc<CONSUMER_REGISTERS>();
    pdl_wait();
    // After the wait, so that the next GEMM of a layer may read the schedule before its own.
    pdl_launch_dependents();
    OPEN_EPILOGUE(e, 0, params.N);
    consume(scheduler, pipeline, e, warp);
  } else {
    if constexpr (TRADES_REGISTERS) setmaxnreg_dec<PRODUCER_REGISTERS>();
    if (role == LOADS_B) {
      if (elect_one_lane()) produce_b(scheduler, pipeline, b_map);
    } else if (role >= LOADS_A) {
      pdl_wait();
      if (GATHERS) gather_a(scheduler, pipeline, a);
      else if (role == LOADS_A && elect_one_lane()) produce_a(scheduler, pipeline, a_map);
    } else {
#ifdef B_FORMAT
      const ScaleSource source = {{SCALE_ARGUMENTS}, params.K, true};
      if (!params.reads_early) pdl_wait();
      scheduler.for_each(false, [&](int group, Tile tile) {
        const auto b_row = [&](int row) { return group * groups.layout.b_rows + interleaved_row(row, tile.columns.first, params.N); };
        Slot(source, [](int) { return 0; }, b_row).template fill<24>(pipeline, 0, params.k_tiles);
      });
#endif
    }
  }
}
