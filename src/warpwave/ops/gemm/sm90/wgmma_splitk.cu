// For small and middle M on Hopper. A block computes `tile_m` rows by `tile_n` columns.
//
// The operands are swapped: weights fill the instruction's 64 rows and x its MMA_N, so few rows of
// x waste nothing. The `split` blocks of a cluster share K. Each sends its partial sums straight
// into the shared memory of the block that owns them, which adds them in the order of the ranks.
#include "../epilogue.h"
#include "pipeline.h"

constexpr int WARPS = 4 * WARPGROUPS;  // that multiply; two more load
constexpr int THREADS = 32 * WARPS + 64, CTAS_PER_SM = MMA_N <= 128 ? 2 : 1;
// A patch is what one warp holds of 16 columns and 8 rows of the result: four sums a lane.
constexpr int PATCHES_PER_WARP = MMA_N / 8;
constexpr int PATCH_BYTES = 32 * 16;

WW_FUNCTION ww_u32 movmatrix_trans(ww_u32 pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

struct Result {
  const input_t *bias;
  ww_i64 bias_stride;
  output_t *out;
  ww_i64 row_stride;
  int end_row, end_column;
  bool whole_words;  // whether groups of four columns are aligned and lie wholly in or out

  __device__ float2 biases(int column) const {
    const int n = column + threadIdx.x % 32 / 4;
    return {n < end_column ? bias_at(bias, bias_stride, n) : 0.0f,
            n + 8 < end_column ? bias_at(bias, bias_stride, n + 8) : 0.0f};
  }

  template <bool WHOLE_WORDS>
  __device__ void store(const float (&accum)[4], float2 biases, int row, int column) const {
    const int quad = threadIdx.x % 32 / 4, member = threadIdx.x % 4;
    const float values[4] = {finish(accum[0], biases.x), finish(accum[1], biases.x),
                             finish(accum[2], biases.y), finish(accum[3], biases.y)};
    if (WHOLE_WORDS) {
      // Transposed, a quad holds one row. After a swap each lane has four neighbouring columns.
      const ww_u32 left = movmatrix_trans(pack_output(values[0], values[1]));
      const ww_u32 right = movmatrix_trans(pack_output(values[2], values[3]));
      const bool odd = member % 2;
      const ww_u32 swapped = __shfl_xor_sync(~0u, odd ? left : right, 1);
      const int m = row + quad, n = column + 8 * odd + 4 * (member / 2);
      if (m < end_row && n < end_column)
        *(uint2 *)(out + m * row_stride + n) = odd ? uint2{swapped, right} : uint2{left, swapped};
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int m = row + 2 * member + i % 2, n = column + quad + 8 * (i / 2);
        if (m < end_row && n < end_column) out[m * row_stride + n] = WW_NARROW(OUTPUT, values[i]);
      }
    }
  }
};

extern "C" __global__ __launch_bounds__(THREADS, CTAS_PER_SM) void gemm_wgmma_splitk(
    const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, int M, int N,
    int K, int tile_m, int tile_n, int stages, Divisor ranks, Divisor tiles_down, int inbox_offset,
    int prefetch_bytes, int lead, const input_t *b_rows, ww_i64 b_row_stride, int out_aligned,
    EPILOGUE_PARAMETERS) {
  const int warp = warp_index(), lane = threadIdx.x % 32;
  const ww_u32 tile = cluster_index(), rank = rank_in_cluster(), split = ranks.value;
  const ww_u32 all_steps = WW_CEIL_DIV((ww_u32)K, STEP_K);
  const Span rows = row_span(tile % tiles_down, tile_m, M);
  const Span columns = column_span(tile / tiles_down, tile_n, N);
  const int first_row = rows.first, first_column = columns.first;
  const int first_step = rank * all_steps / ranks, end_step = (rank + 1) * all_steps / ranks;

  // The instruction reads on past the rows that were loaded. Those sums are dropped.
  const int weight_bytes = tile_n * ROW_BYTES;
  const Pipeline pipeline = {stages, weight_bytes + MMA_N * ROW_BYTES};
  const int owned_patches = (WARPS * PATCHES_PER_WARP + split - 1 - rank) / ranks;
  const ww_u32 inbox_full = shared_start() + BARRIER_BYTES - 8;
  // A large inbox takes the place of the stages, so it opens only when they are done with.
  const bool inbox_is_stages = split > 1 && inbox_offset == BARRIER_BYTES;

  if (warp == WARPS && elect_one_lane()) {
    tma_prefetch_map(b);
    tma_prefetch_map(a);
    mbarrier_init(inbox_full, 1);
    mbarrier_init_fence();
  }
  pipeline.init_barriers(WARPGROUPS);
  __syncthreads();
  if (threadIdx.x == 0) mbarrier_expect_tx(inbox_full, owned_patches * (split - 1) * PATCH_BYTES);
  __syncwarp();
  if (split > 1 && !inbox_is_stages) cluster_arrive();

  if (warp >= WARPS) {
    if (elect_one_lane()) {
      const bool is_a = warp > WARPS;
      Producer producer = {pipeline, is_a ? a : b, is_a ? weight_bytes : 0,
                           is_a ? tile_m * ROW_BYTES : weight_bytes, 0};
      const int row = is_a ? first_row : first_column;
      const int release_step = max(end_step - lead, first_step + 1);
      pdl_wait();
      producer.load(row, first_step, release_step);
      pdl_launch_dependents();
      producer.load(row, release_step, end_step);
    }
    __syncwarp();
    if (inbox_is_stages) cluster_arrive();
    if (split > 1) cluster_wait();
    return;
  }

  const int end_row = first_row + rows.size, end_column = first_column + columns.size;
  // The blocks that need the same weights share out their rows, to prefetch the start of each.
  const ww_i64 own_row =
      first_column + (ww_i64)(lane * WARPS + warp) * tiles_down.value + tile % tiles_down;
  const int first_k = first_step * STEP_K;
  const int own_bytes = 16 * min(prefetch_bytes / 16, (min(end_step * STEP_K, K) - first_k) / 8);
  if (own_row < end_column && own_bytes)
    bulk_prefetch_to_l2(b_rows + own_row * b_row_stride + first_k, own_bytes);
  if (HAS_ADDEND && first_column + threadIdx.x < end_column)
    prefetch_to_l2(bias + (first_column + threadIdx.x) * bias_stride);
  const bool whole_words = sizeof(output_t) == 2 && out_aligned && end_column % 4 == 0;
  const Result result = {bias, bias_stride, out, out_row_stride, end_row, end_column, whole_words};
  Consumer consumer(pipeline, warp / 4 * 64 * ROW_BYTES, weight_bytes, 1, rank);
  pdl_wait();

  Accum accum;
  consumer.first_step(accum);
#pragma unroll 2
  for (int step = first_step + 1; step < end_step; ++step) consumer.next_step(accum);
  wgmma_wait(accum);

  if (split == 1) {
    const int column = first_column + 16 * warp;
    const float2 biases = result.biases(column);
    if (whole_words) {
#pragma unroll
      for (int i = 0; i < PATCHES_PER_WARP; ++i)
        result.store<true>(accum[i], biases, first_row + 8 * i, column);
    } else {
#pragma unroll
      for (int i = 0; i < PATCHES_PER_WARP; ++i)
        result.store<false>(accum[i], biases, first_row + 8 * i, column);
    }
    return;
  }

  // Patches are dealt to the ranks in turn. An inbox has a place for each sender and patch.
  const int slots = (WARPS * PATCHES_PER_WARP + split - 1) / ranks;
  float4 *const inbox = (float4 *)(shared_memory + inbox_offset) + lane;
  int owner = warp * PATCHES_PER_WARP % ranks;
  float4 *place = inbox + 32 * (rank * slots + warp * PATCHES_PER_WARP / ranks);
  if (inbox_is_stages) cluster_arrive();
  cluster_wait();
#pragma unroll
  for (int i = 0; i < PATCHES_PER_WARP; ++i) {
    // The network between blocks is slow, even for a block's message to itself.
    if (owner == rank) *place = {accum[i][0], accum[i][1], accum[i][2], accum[i][3]};
    else st_async_dsmem(map_to_cta(shared_address(place), owner), accum[i], map_to_cta(inbox_full, owner));
    if (++owner == split) owner = 0, place += 32;
  }
  asm volatile("bar.sync 1, %0;" ::"n"(32 * WARPS) : "memory");  // without the loading warps

  // A block must stay until its inbox is full, even if this warp has nothing to add up.
  mbarrier_wait(inbox_full, 0);
#pragma unroll 2
  for (int slot = warp; slot < owned_patches; slot += WARPS) {
    const int patch = slot * split + rank;
    const int row = first_row + 8 * (patch % PATCHES_PER_WARP);
    const int column = first_column + 16 * (patch / PATCHES_PER_WARP);
    const float2 biases = result.biases(column);
    float total[4] = {};
#pragma unroll 4
    for (int sender = 0; sender < split; ++sender) {
      const float4 part = inbox[32 * (sender * slots + slot)];
      total[0] += part.x, total[1] += part.y, total[2] += part.z, total[3] += part.w;
    }
    if (whole_words) result.store<true>(total, biases, row, column);
    else result.store<false>(total, biases, row, column);
  }
}
