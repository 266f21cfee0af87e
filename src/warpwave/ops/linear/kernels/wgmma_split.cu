// linear for small and middle M on Hopper. A block computes `tile_n` columns of WIDTH rows.
//
// The operands are swapped: weights fill the instruction's 64 rows and x its WIDTH, so few rows of
// x waste nothing. The `split` blocks of a cluster share K. Each sends its partial sums straight
// into the shared memory of the block that owns them, which adds them in the order of the ranks.
#include "epilogue.h"
#include "pipeline.h"

constexpr int WARPS = 4 * WARPGROUPS;  // that multiply; one more loads
// A patch is what one warp holds of 16 columns and 8 rows of the result: four sums a lane.
constexpr int PATCHES_PER_WARP = WIDTH / 8;
constexpr int PATCH_BYTES = 32 * 16;

enum Release { AT_START, AFTER_WAIT, AFTER_LOADS };

WW_FUNCTION ww_u32 transpose_8x8(ww_u32 pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

struct Result {
  const input_t *bias;
  ww_i64 bias_step;
  output_t *out;
  ww_i64 pitch;
  int end_row, end_column;
  bool whole_words;  // whether groups of four columns are aligned and lie wholly in or out

  __device__ float2 biases(int column) const {
    const int n = column + threadIdx.x % 32 / 4;
    return {n < end_column ? bias_at(bias, bias_step, n) : 0.0f,
            n + 8 < end_column ? bias_at(bias, bias_step, n + 8) : 0.0f};
  }

  template <bool WHOLE_WORDS>
  __device__ void store(const float (&sums)[4], float2 biases, int row, int column) const {
    const int quad = threadIdx.x % 32 / 4, member = threadIdx.x % 4;
    const float values[4] = {finish(sums[0], biases.x), finish(sums[1], biases.x),
                             finish(sums[2], biases.y), finish(sums[3], biases.y)};
    if (WHOLE_WORDS) {
      // Transposed, a quad holds one row. After a swap each lane has four neighbouring columns.
      const ww_u32 left = transpose_8x8(pack_output(values[0], values[1]));
      const ww_u32 right = transpose_8x8(pack_output(values[2], values[3]));
      const bool odd = member % 2;
      const ww_u32 swapped = __shfl_xor_sync(~0u, odd ? left : right, 1);
      const int m = row + quad, n = column + 8 * odd + 4 * (member / 2);
      if (m < end_row && n < end_column)
        *(uint2 *)(out + m * pitch + n) = odd ? uint2{swapped, right} : uint2{left, swapped};
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int m = row + 2 * member + i % 2, n = column + quad + 8 * (i / 2);
        if (m < end_row && n < end_column) out[m * pitch + n] = WW_NARROW(OUTPUT, values[i]);
      }
    }
  }
};

extern "C" __global__ __launch_bounds__(32 * WARPS + 32, WIDTH <= 128 ? 2 : 1) void linear_wgmma_split(
    const __grid_constant__ TensorMap x, const __grid_constant__ TensorMap weight, int M, int N,
    int K, int tile_n, int stages, int split, int inbox_offset, int prefetch_steps, int release,
    int mode, const char *raw, ww_i64 raw_pitch, int out_aligned, EPILOGUE_PARAMETERS) {
  if (release == AT_START) release_next_kernel();
  const int warp = warp_index(), lane = threadIdx.x % 32;
  const ww_u32 tile = blockIdx.x / split, rank = blockIdx.x % split;
  const ww_u32 tiles_down = WW_CEIL_DIV((ww_u32)M, WIDTH), all_steps = WW_CEIL_DIV(K, STEP_K);
  const int first_row = tile % tiles_down * WIDTH, first_column = tile / tiles_down * tile_n;
  const int first_step = rank * all_steps / split, end_step = (rank + 1) * all_steps / split;

  // With fewer than 64 rows of weights, the instruction reads on into x. Those sums are dropped.
  Ring ring(stages, (tile_n + WIDTH) * ROW_BYTES);
  const int owned_patches = (WARPS * PATCHES_PER_WARP + split - 1 - rank) / split;
  const ww_u32 inbox_full = ring.spare_barrier();
  // A large inbox takes the place of the stages, so it opens only when they are done with.
  const bool inbox_is_stages = inbox_offset == BARRIER_BYTES;

  const int prefetch_end = min(first_step + prefetch_steps, end_step);
  if (warp == WARPS) {
    if (elect_one_lane()) {
      tma_prefetch_map(weight);
      tma_prefetch_map(x);
      barrier_init(inbox_full, 1);
      barrier_expect_bytes(inbox_full, owned_patches * split * PATCH_BYTES);
      barrier_publish();
    }
  }
  ring.init_barriers(WARPS);
  __syncthreads();
  if (split > 1 && (warp == WARPS || !inbox_is_stages)) cluster_arrive();

  if (warp == WARPS) {
    if (elect_one_lane()) {
      // The blocks that need the same weights take turns at prefetching them.
      int prefetch = first_step + tile % tiles_down;
      if (mode == 0 || mode == 2)
        for (; prefetch < prefetch_end; prefetch += tiles_down)
          tma_prefetch_to_l2(weight, first_column, prefetch * STEP_K);
      wait_for_previous_kernel();
      if (release == AFTER_WAIT) release_next_kernel();
#pragma unroll 1
      for (int step = first_step; step < end_step; ++step, ring.advance()) {
        ring.wait_until_empty();
        barrier_expect_bytes(ring.full(), ring.stage_bytes);
        tma_load(ring.tiles(), weight, first_column, step * STEP_K, ring.full());
        tma_load(ring.tiles() + tile_n * ROW_BYTES, x, first_row, step * STEP_K, ring.full());
        if (mode == 2 && prefetch < end_step && prefetch <= step + prefetch_steps) {
          tma_prefetch_to_l2(weight, first_column, prefetch * STEP_K);
          prefetch += tiles_down;
        }
      }
      if (release == AFTER_LOADS) release_next_kernel();
    }
    __syncwarp();
    if (split > 1) cluster_wait();
    return;
  }

  const int end_column = min(N, first_column + tile_n);
  if (mode == 1 && prefetch_steps) {
    const int n = first_column + threadIdx.x * tiles_down + tile % tiles_down;
    const int bytes = (min(prefetch_end * STEP_K, K) - first_step * STEP_K) * 2 / 16 * 16;
    if (n < end_column && bytes)
      asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(raw + n * raw_pitch + first_step * 128), "r"(bytes) : "memory");
  }
  if (mode == 3 && prefetch_steps) {
    const int bytes = (min(prefetch_end * STEP_K, K) - first_step * STEP_K) * 2;
    for (int n = first_column + warp * tiles_down + tile % tiles_down; n < end_column; n += WARPS * tiles_down)
      for (int at = lane * 128; at < bytes; at += 32 * 128) prefetch_to_l2(raw + n * raw_pitch + first_step * 128 + at);
  }
  if (HAS_BIAS && first_column + threadIdx.x < end_column)
    prefetch_to_l2(bias + (first_column + threadIdx.x) * bias_step);
  const bool whole_words = sizeof(output_t) == 2 && out_aligned && end_column % 4 == 0;
  const Result result = {bias, bias_step, out, out_pitch, M, end_column, whole_words};
  wait_for_previous_kernel();

  float sums[PATCHES_PER_WARP][4];
  ww_u32 previous_empty;
#pragma unroll 2
  for (int step = first_step; step < end_step; ++step, ring.advance()) {
    ring.wait_until_full();
    multiply_stage(sums, ring.tiles() + warp / 4 * 64 * ROW_BYTES,
                   ring.tiles() + tile_n * ROW_BYTES, step > first_step);
    if (step > first_step && lane == 0) barrier_arrive(previous_empty);
    previous_empty = ring.empty();
  }
  wgmma_wait(sums);

  if (split == 1) {
    const int column = first_column + 16 * warp;
    const float2 biases = result.biases(column);
    if (whole_words) {
#pragma unroll
      for (int i = 0; i < PATCHES_PER_WARP; ++i)
        result.store<true>(sums[i], biases, first_row + 8 * i, column);
    } else {
#pragma unroll
      for (int i = 0; i < PATCHES_PER_WARP; ++i)
        result.store<false>(sums[i], biases, first_row + 8 * i, column);
    }
    return;
  }

  // Patches are dealt to the ranks in turn. An inbox has a place for each patch and sender.
  if (inbox_is_stages) cluster_arrive();
  cluster_wait();
  int owner = warp * PATCHES_PER_WARP % split;
  ww_u32 place = ring.base + inbox_offset + 16 * lane +
                 (warp * PATCHES_PER_WARP - owner + rank) * PATCH_BYTES;
#pragma unroll
  for (int i = 0; i < PATCHES_PER_WARP; ++i) {
    send(in_block(place, owner), sums[i], in_block(inbox_full, owner));
    if (++owner == split) owner = 0, place += split * PATCH_BYTES;
  }

  // A block must stay until its inbox is full, even if this warp has nothing to add up.
  barrier_wait(inbox_full, 0);
  const float4 *inbox = (const float4 *)(shared_memory + inbox_offset) + lane;
#pragma unroll 2
  for (int slot = warp; slot < owned_patches; slot += WARPS) {
    const int patch = slot * split + rank;
    const int row = first_row + 8 * (patch % PATCHES_PER_WARP);
    const int column = first_column + 16 * (patch / PATCHES_PER_WARP);
    const float2 biases = result.biases(column);
    float total[4] = {};
#pragma unroll 4
    for (int sender = 0; sender < split; ++sender) {
      const float4 part = inbox[32 * (slot * split + sender)];
      total[0] += part.x, total[1] += part.y, total[2] += part.z, total[3] += part.w;
    }
    if (whole_words) result.store<true>(total, biases, row, column);
    else result.store<false>(total, biases, row, column);
  }
}
