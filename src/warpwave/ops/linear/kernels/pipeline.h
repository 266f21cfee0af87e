// A ring of stages in shared memory: one thread fills them by TMA, and warpgroups multiply them.
// A stage holds 64 columns of both operands, and has a barrier for "full" and one for "empty".
#pragma once
#include "hopper.h"
#include "wgmma.h"

constexpr int STEP_K = 64;
constexpr int ROW_BYTES = 128;
// The barriers come first. The stages follow, at the alignment that the swizzle needs.
constexpr int BARRIER_BYTES = 1024;

extern __shared__ __align__(1024) char shared_memory[];

// Each thread has its own copy, which says where in the ring that thread is.
struct Ring {
  ww_u32 base;
  int stages, stage_bytes;
  int stage = 0, parity = 0;

  __device__ Ring(int stages, int stage_bytes)
      : base(shared_address(shared_memory)), stages(stages), stage_bytes(stage_bytes) {}

  __device__ ww_u32 full() const { return base + 16 * stage; }
  __device__ ww_u32 empty() const { return full() + 8; }
  __device__ ww_u32 spare_barrier() const { return base + BARRIER_BYTES - 8; }
  __device__ ww_u32 tiles() const { return base + BARRIER_BYTES + stage * stage_bytes; }

  __device__ void init_barriers(int readers) const {
    if (threadIdx.x < stages) {
      barrier_init(base + 16 * threadIdx.x, 1);
      barrier_init(base + 16 * threadIdx.x + 8, readers);
      barrier_publish();
    }
  }

  __device__ void wait_until_empty() const { barrier_wait(empty(), parity ^ 1); }
  __device__ void wait_until_full() const { barrier_wait(full(), parity); }

  __device__ void advance() {
    if (++stage == stages) stage = 0, parity ^= 1;
  }
};

DEFINE_WGMMA(wgmma, INPUT, WIDTH)

// Starts the products of one stage, and returns when those of the stage before it have finished.
WW_FUNCTION void multiply_stage(float (&sums)[WIDTH / 8][4], ww_u32 tall, ww_u32 wide, bool add) {
  const ww_i64 tall_operand = wgmma_operand(tall), wide_operand = wgmma_operand(wide);
  wgmma_pin(sums);
  wgmma_begin();
#pragma unroll
  for (int k = 0; k < STEP_K / 16; ++k)  // an operand counts its address in 16 bytes
    wgmma(sums, tall_operand + 2 * k, wide_operand + 2 * k, add || k > 0);
  wgmma_commit();
  wgmma_wait_for_all_but_last();
  wgmma_pin(sums);
}

// Two results as one word. A float32 result never goes this way.
WW_FUNCTION ww_u32 pack_float32(float, float) { return 0; }
WW_FUNCTION ww_u32 pack_output(float low, float high) { return WW_PACK(OUTPUT, low, high); }
