// A ring of stages in shared memory: two threads fill them by TMA, one for each operand, and
// warpgroups multiply them. A stage holds 64 columns and has barriers for "full" and "empty".
//
// A small tile's products take about 100 cycles a stage, so each instruction in these loops shows.
#pragma once
#include "portable/divisor.h"
#include "ptx/hopper.h"
#include "ptx/wgmma.h"

#ifndef BATCHED  // a kernel that takes neither batches nor transposed operands sets none of these
#define BATCHED 0
#define A_MN_MAJOR 0
#define B_MN_MAJOR 0
#endif

constexpr int STEP_K = 64;
constexpr int ROW_BYTES = 128;
// The barriers come first. The stages follow, at the alignment that the swizzle needs.
constexpr int BARRIER_BYTES = 1024;
constexpr int FULL = 0, EMPTY = 8, BARRIER_PAIR = 16;

extern __shared__ __align__(1024) char shared_memory[];

WW_FUNCTION ww_u32 shared_start() { return shared_address(shared_memory); }

// The rows or columns of the result that a tile stores. It loads a whole `step` from `first`.
struct Span { int first, size; };

// TMA takes several times as long over a row outside the matrix as over a real one. So the last
// tile moves back until it ends at the edge, and the one before it stores less.
template <int ALIGNMENT>
WW_FUNCTION Span span_of(int tile, int step, int extent) {
  const int start = tile * step, last = max((extent - step + ALIGNMENT - 1) & -ALIGNMENT, 0);
  if (start < last) return {start, min(step, last - start)};
  return {last, start < extent ? extent - last : 0};
}
WW_FUNCTION Span row_span(int tile, int step, int M) {
  return span_of<A_MN_MAJOR ? 8 : 1>(tile, step, M);  // a copy starts at a multiple of 16 bytes
}
WW_FUNCTION Span column_span(int tile, int step, int N) { return span_of<8>(tile, step, N); }

// Each thread has its own copy, which says where in the ring that thread is.
struct Pipeline {
  int stages, stage_bytes;
  int stage = 0, parity = 0;

  __device__ void init_barriers(int readers) const {
    if (threadIdx.x < stages) {
      mbarrier_init(shared_start() + BARRIER_PAIR * threadIdx.x + FULL, 2);
      mbarrier_init(shared_start() + BARRIER_PAIR * threadIdx.x + EMPTY, readers);
      mbarrier_init_fence();
    }
  }

  __device__ ww_u32 barrier(int which) const {
    return shared_start() + BARRIER_PAIR * stage + which;
  }

  __device__ void advance() {
    if (++stage == stages) stage = 0, parity ^= 1;
  }
};

// Loads one operand's part of each stage.
struct Producer {
  Pipeline pipeline;
  const TensorMap &map;
  int offset;      // of what this block loads, within a stage
  int bytes;       // of the operand in a stage, whoever loads them
  ww_u16 sharers;  // the ranks that receive this block's part, as bits; 0 for itself alone
  int slabs = 0;   // of an operand that lies by columns; of each, this block loads the columns
  int split_size = 0;  // from this one on
  int item = 0;

  __device__ __forceinline__ void copy(ww_u32 to, int line, int along, ww_u32 full) const {
    if (sharers) tma_multicast<BATCHED>(to, map, item, line, along, full, sharers);
    else tma_load<BATCHED>(to, map, item, line, along, full);
  }

  // `start_copies(to, k, full)` brings this block's part of the step from column k on.
  template <class Copier>
  __device__ __forceinline__ void fill(int first_step, int end_step, Copier start_copies) {
    const ww_u32 start = shared_start() + BARRIER_BYTES + offset;
#pragma unroll 1
    for (int k = first_step * STEP_K; k < end_step * STEP_K; k += STEP_K, pipeline.advance()) {
      const ww_u32 to = start + pipeline.stage * pipeline.stage_bytes, full = pipeline.barrier(FULL);
      mbarrier_wait(pipeline.barrier(EMPTY), pipeline.parity ^ 1);
      mbarrier_expect_tx(full, bytes);
      start_copies(to, k, full);
    }
  }

  __device__ __forceinline__ void load(int row, int first_step, int end_step) {
    fill(first_step, end_step, [&](ww_u32 to, int k, ww_u32 full) {
      if (!slabs) copy(to, row, k, full);
#pragma unroll 1
      for (int slab = 0; slab < slabs; ++slab)
        copy(to + slab * SLAB_BYTES, k + split_size, row + slab * SLAB_ROWS, full);
    });
  }

  __device__ void wait_until_all_empty() {
    for (int stage = 0; stage < pipeline.stages; ++stage, pipeline.advance())
      mbarrier_wait(pipeline.barrier(EMPTY), pipeline.parity ^ 1);
  }
};

DEFINE_WGMMA(wgmma, INPUT, MMA_N, A_MN_MAJOR, B_MN_MAJOR)

typedef float Accum[MMA_N / 8][4];

// One warpgroup's walk through the stages.
struct Consumer {
  Pipeline pipeline;
  ww_u32 desc_a, desc_b;  // the operands in the first stage
  ww_u32 empty;       // the first stage's barrier, in the block that this thread reports to
  bool reports;
  int previous_stage;

  // The offsets are within a stage. Every block that loads for this one hears when a stage is free.
  __device__ Consumer(Pipeline pipeline, int tall_offset, int wide_offset, int loading_blocks,
                      int first_rank)
      : pipeline(pipeline),
        desc_a(wgmma_operand(shared_start() + BARRIER_BYTES + tall_offset, A_MN_MAJOR)),
        desc_b(wgmma_operand(shared_start() + BARRIER_BYTES + wide_offset, B_MN_MAJOR)) {
    const int listener = threadIdx.x % 32 * 4 + threadIdx.x / 32 % 4;
    reports = listener < loading_blocks;
    empty = map_to_cta(shared_start() + EMPTY, first_rank + (reports ? listener : 0));
  }

  __device__ __forceinline__ void first_step(Accum &accum) {
    start_products(accum, false);
    advance();
  }

  __device__ __forceinline__ void next_step(Accum &accum) {
    start_products(accum, true);
    wgmma_wait_for_all_but_last();
    free_previous_stage();
    advance();
  }

  __device__ __forceinline__ void finish_steps(Accum &accum) {
    wgmma_wait(accum);
    free_previous_stage();
  }

 private:
  __device__ __forceinline__ void start_products(Accum &accum, bool add) {
    const ww_u32 along = pipeline.stage * (pipeline.stage_bytes / 16);  // operands count in 16 bytes
    mbarrier_wait(pipeline.barrier(FULL), pipeline.parity);
    wgmma_fence_operand(accum);
    wgmma_fence();
#pragma unroll
    for (int k = 0; k < STEP_K / 16; ++k)
      wgmma(accum, desc_a + along + k * wgmma_step(A_MN_MAJOR),
            desc_b + along + k * wgmma_step(B_MN_MAJOR), add || k > 0);
    wgmma_commit();
    wgmma_fence_operand(accum);
  }

  __device__ void free_previous_stage() const {
    mbarrier_arrive_if(reports, empty + BARRIER_PAIR * previous_stage);
  }

  __device__ void advance() {
    previous_stage = pipeline.stage;
    pipeline.advance();
  }
};

// Two results as one word. A float32 result never goes this way.
WW_FUNCTION ww_u32 pack_float32(float, float) { return 0; }
WW_FUNCTION ww_u32 pack_output(float low, float high) { return WW_PACK(OUTPUT, low, high); }
