// Decode attention on tensor cores, for sm_80 and newer.
//
// A block has one head of the caches and up to 8 of its query heads, which are the instruction's 8
// columns. Its warps take tiles of 16 positions, which go from global memory straight to registers.
// The warps' partial results merge in shared memory, and the splits' through DSMEM or merge.cl.
//
// With APPENDS the new token never makes the trip through the caches: it is one more partial result.
// So the first tiles can be loaded before the PDL wait.
#include "attention.h"
#include "ptx/mma.h"
#if __CUDA_ARCH__ >= 900
#include "ptx/hopper.h"
#endif

constexpr int WARPS = 8, THREADS = WARPS * WARP, TILE = 16;
// A lane's vector is a quarter of 32 elements of a key, and an eighth of 64 of a value.
constexpr int KEY_STEPS = WW_CEIL_DIV(HEAD_SIZE, 32), VALUE_STEPS = WW_CEIL_DIV(HEAD_SIZE, 64);
constexpr int QUERY_PITCH = 64 * VALUE_STEPS + 32;  // against bank conflicts
constexpr int PAIRS = WW_CEIL_DIV(HALF_HEAD, WARP), HEAD_PARTIALS = WARPS + APPENDS;

WW_FUNCTION float warp_sum(float value) {
  WW_UNROLLED(bit, 5) value += __shfl_xor_sync(~0u, value, 1 << bit);
  return value;
}

// One head in a warp. A lane has the pairs of elements that RoPE turns together.
struct Head {
  float at[PAIRS][2];

  WW_FUNCTION int index(int pair, int half) { return pair * WARP + threadIdx.x % WARP + half * HALF_HEAD; }
  WW_FUNCTION bool has(int pair) { return index(pair, 0) < HALF_HEAD; }
  WW_FUNCTION float widened(input_t stored) { return WW_WIDEN(INPUT, stored); }
  WW_FUNCTION float widened(float stored) { return stored; }

  template <class T> __device__ Head(const T *source, ww_i64 step, bool wanted = true) {
    WW_UNROLLED(pair, PAIRS) WW_UNROLLED(half, 2)
      at[pair][half] = wanted && has(pair) ? widened(source[index(pair, half) * step]) : 0;
  }

  __device__ float dot(const Head &other) const {
    float sum = 0;
    WW_UNROLLED(pair, PAIRS) WW_UNROLLED(half, 2) sum += at[pair][half] * other.at[pair][half];
    return warp_sum(sum);
  }

  // And rounds it, as the caches and the MMAs will have it.
  __device__ void normalize_and_rotate(const Head &norm, float eps, const Head &rotary) {
    const float shrink = QK_NORM ? rsqrtf(dot(*this) / HEAD_SIZE + eps) : 1;
    WW_UNROLLED(pair, PAIRS) if (has(pair)) {
      const float low = QK_NORM ? at[pair][0] * shrink * norm.at[pair][0] : at[pair][0];
      const float high = QK_NORM ? at[pair][1] * shrink * norm.at[pair][1] : at[pair][1];
      const float cosine = rotary.at[pair][0], sine = rotary.at[pair][1];
      at[pair][0] = widened(WW_NARROW(INPUT, low * cosine - high * sine));
      at[pair][1] = widened(WW_NARROW(INPUT, high * cosine + low * sine));
    }
  }

  __device__ void store(input_t *target) const {
    WW_UNROLLED(pair, PAIRS) WW_UNROLLED(half, 2)
      if (has(pair)) target[index(pair, half)] = WW_NARROW(INPUT, at[pair][half]);
  }
};

// Four elements of a partial result.
struct Quarter {
  float4 sums;
  float largest, total;

  // Of at most MOST partial results that follow each other.
  template <int MOST> WW_FUNCTION Quarter merged(const float *partials, int count, int at) {
    Quarter all = {{}, NO_SCORE, 0};
    WW_UNROLLED(i, MOST) if (i < count) all.largest = larger(all.largest, partials[i * PARTIAL_SIZE + LARGEST]);
    WW_UNROLLED(i, MOST) if (i < count) {
      const float *const partial = partials + i * PARTIAL_SIZE;
      const float weight = ww_exp2(partial[LARGEST] - base_of(all.largest));
      const float4 own = *(const float4 *)(partial + at);
      all.sums.x += weight * own.x, all.sums.y += weight * own.y, all.sums.z += weight * own.z;
      all.sums.w += weight * own.w, all.total += weight * partial[TOTAL];
    }
    return all;
  }

  __device__ void store_partial(float *partial, int at) const {
    *(float4 *)(partial + at) = sums;
    if (at == 0) *(float2 *)(partial + LARGEST) = {largest, total};
  }

  __device__ void store_result(input_t *head, int at, ww_i64 step) const {
    const float each[] = {sums.x, sums.y, sums.z, sums.w};
    WW_UNROLLED(e, 4) head[(at + e) * step] = finished(each[e], total);
  }
};

// One warp's tiles. Lane 4g + t has the scores of positions g and g + 8 for heads 2t and 2t + 1.
struct Mainloop {
  const input_t *keys, *values;
  ww_i64 key_step, value_step;
  int first, end;
  Vector key[2][KEY_STEPS], value[4][VALUE_STEPS];
  // As the result is transposed, accum[step][j] has elements 64 step + 8g + 2j and the next.
  float accum[VALUE_STEPS][4][4] = {}, largest[2] = {NO_SCORE, NO_SCORE}, total[2] = {};

  WW_FUNCTION int g() { return threadIdx.x % WARP / 4; }
  WW_FUNCTION int t() { return threadIdx.x % 4; }

  __device__ __forceinline__ void load_keys() {
    WW_UNROLLED(half, 2) WW_UNROLLED(step, KEY_STEPS) {
      const int position = first + g() + 8 * half, at = 32 * step + VECTOR * t();
      key[half][step] = stream_or_zero<false>(keys + position * key_step + at, position < end && at < HEAD_SIZE);
    }
  }

  __device__ __forceinline__ void load_values() {
    WW_UNROLLED(i, 4) WW_UNROLLED(step, VALUE_STEPS) {
      const int position = first + 2 * t() + i % 2 + i / 2 * 8, at = 64 * step + VECTOR * g();
      value[i][step] = stream_or_zero<false>(values + position * value_step + at, position < end && at < HEAD_SIZE);
    }
  }

  // The first tile is being loaded. The next one's loads start as soon as their registers are free.
  __device__ __forceinline__ void run(const input_t *queries, float factor, int stride) {
#pragma unroll 1
    while (first < end) {
      float scores[4] = {};
      WW_UNROLLED(step, KEY_STEPS) {
        const uint4 query = *(const uint4 *)(queries + g() * QUERY_PITCH + 32 * step + VECTOR * t());
        const ww_u32 *const top = key[0][step].word, *const bottom = key[1][step].word;
        mma_sync(scores, top[0], bottom[0], top[1], bottom[1], query.x, query.y);
        mma_sync(scores, top[2], bottom[2], top[3], bottom[3], query.z, query.w);
      }
      WW_UNROLLED(i, 4) scores[i] = first + g() + i / 2 * 8 < end ? scores[i] * factor : NO_SCORE;
      first += stride;
      load_keys();

      float decay[2];
      WW_UNROLLED(head, 2) {
        float most = fmaxf(largest[head], fmaxf(scores[head], scores[head + 2]));
        WW_UNROLLED(bit, 3) most = fmaxf(most, __shfl_xor_sync(~0u, most, 4 << bit));
        decay[head] = ww_exp2(largest[head] - base_of(most));
        WW_UNROLLED(half, 2) scores[head + 2 * half] = ww_exp2(scores[head + 2 * half] - base_of(most));
        total[head] = total[head] * decay[head] + scores[head] + scores[head + 2], largest[head] = most;
      }
      const ww_u32 early = movmatrix_trans(WW_PACK(INPUT, scores[0], scores[1]));
      const ww_u32 late = movmatrix_trans(WW_PACK(INPUT, scores[2], scores[3]));
      WW_UNROLLED(step, VALUE_STEPS) WW_UNROLLED(j, 4) {
        // The instruction wants two positions of one element in a word.
        const auto pair = [&](int i, int half) {
          return __byte_perm(value[i][step].word[j], value[i + 1][step].word[j], half ? 0x7632 : 0x5410);
        };
        WW_UNROLLED(i, 4) accum[step][j][i] *= decay[i % 2];
        mma_sync(accum[step][j], pair(0, 0), pair(0, 1), pair(2, 0), pair(2, 1), early, late);
      }
      load_values();
    }
  }

  // `partials` is this warp's for the first head.
  __device__ __forceinline__ void store(float *partials, int heads) {
    WW_UNROLLED(own, 2) {
      WW_UNROLLED(bit, 3) total[own] += __shfl_xor_sync(~0u, total[own], 4 << bit);
      WW_UNROLLED(step, VALUE_STEPS) WW_UNROLLED(half, 2) {
        const float *const left = accum[step][2 * half] + own, *const right = accum[step][2 * half + 1] + own;
        const int head = 2 * t() + own, at = 64 * step + VECTOR * g() + 4 * half;
        const Quarter quarter = {{left[0], left[2], right[0], right[2]}, largest[own], total[own]};
        if (head < heads && at < HEAD_SIZE) quarter.store_partial(partials + head * HEAD_PARTIALS * PARTIAL_SIZE, at);
      }
    }
  }
};

WW_KERNEL_SHARING(THREADS, HEAD_SIZE <= 64 ? 2 : 1)
void attention_mma(ATTENTION_PARAMETERS, ROPE_PARAMETERS, int is_clustered, int early_keys, int early_values,
                   int early_lengths, int early_starts) {
  __shared__ __align__(16) input_t queries[WARPS * QUERY_PITCH];
  extern __shared__ __align__(16) float shared_partials[];  // the warps', and then the cluster's
  pdl_launch_dependents();
#if __CUDA_ARCH__ >= 900
  if (is_clustered) cluster_arrive();
#endif
  const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
  const ww_u32 splits = layout.splits, split = blockIdx.x % splits, head_tiles = WW_CEIL_DIV(layout.group, WARPS);
  const ww_u32 item = blockIdx.x / splits, head_tile = item % head_tiles;
  const int kv_head = item / head_tiles % layout.kv_heads, sequence = item / head_tiles / layout.kv_heads;
  const int all_heads = layout.kv_heads * layout.group, first_head = kv_head * layout.group + head_tile * WARPS;
  const int heads = min(WARPS, layout.group - (int)head_tile * WARPS);
  keys += HEAD_OFFSET(layout.keys, sequence, kv_head), values += HEAD_OFFSET(layout.values, sequence, kv_head);
  if (QK_NORM && threadIdx.x < HEAD_SIZE)
    prefetch_to_l2(query_norm + threadIdx.x * layout.query_norm_stride),
        prefetch_to_l2(key_norm + threadIdx.x * layout.key_norm_stride);
  for (int at = HEAD_SIZE + lane; at < 32 * KEY_STEPS; at += WARP) queries[warp * QUERY_PITCH + at] = 0;

  const bool reads_early = early_keys && early_values && early_lengths && early_starts;
  if (!reads_early) pdl_wait();
  const Range range = range_of(lengths, starts, layout, sequence);
  const bool appends = APPENDS && range.has_room;
  Mainloop mainloop = {keys, values, layout.keys.position, layout.values.position,
                       range.start + TILE * (int)(warp * splits + split), range.end - appends};
  mainloop.load_keys(), mainloop.load_values();
  if (reads_early) pdl_wait();

  const float factor = score_factor(scale);
  const auto head_of_query = [&](int row, bool wanted) {
    return Head(query + HEAD_OFFSET(layout.query, sequence, row), layout.query.element, wanted);
  };
  Head own = head_of_query(first_head + warp, warp < heads);
  if (APPENDS && warp < heads) {
    const bool counts = appends && split == 0 && range.start < range.end;
    Head key = head_of_query(all_heads + kv_head, split == 0);
    const Head value = head_of_query(all_heads + layout.kv_heads + kv_head, split == 0);
    const Head turn(rotary + sequence * layout.rotary.sequence, layout.rotary.element);
    const Head for_query(query_norm, layout.query_norm_stride, QK_NORM), for_key(key_norm, layout.key_norm_stride, QK_NORM);
    own.normalize_and_rotate(for_query, eps, turn), key.normalize_and_rotate(for_key, eps, turn);
    float *const partial = shared_partials + (warp * HEAD_PARTIALS + WARPS) * PARTIAL_SIZE;
    const float score = own.dot(key) * factor;
    WW_UNROLLED(pair, PAIRS) WW_UNROLLED(half, 2)
      if (Head::has(pair)) partial[Head::index(pair, half)] = counts ? value.at[pair][half] : 0;
    if (lane == 0) partial[LARGEST] = counts ? score : NO_SCORE, partial[TOTAL] = counts;
    if (appends && split == 0 && head_tile == 0 && warp == 0)
      key.store(keys + (range.end - 1) * layout.keys.position), value.store(values + (range.end - 1) * layout.values.position);
  }
  own.store(queries + warp * QUERY_PITCH);
  __syncthreads();
  mainloop.run(queries, factor, TILE * WARPS * splits);
  mainloop.store(shared_partials + warp * PARTIAL_SIZE, heads);
  __syncthreads();

  // A warp merges one head from here on. In a cluster, the heads are dealt to the ranks in turn.
  out += HEAD_OFFSET(layout.out, sequence, first_head + warp);
  float *const inbox = shared_partials + (min(WARPS, layout.group) * HEAD_PARTIALS + warp / splits * splits) * PARTIAL_SIZE;
  float *partial = partials + (((ww_i64)sequence * all_heads + first_head + warp) * splits + split) * PARTIAL_SIZE;
#if __CUDA_ARCH__ >= 900
  if (is_clustered) cluster_wait(), partial = (float *)__cluster_map_shared_rank(inbox + split * PARTIAL_SIZE, warp % splits);
#endif
  for (int at = 4 * lane; warp < heads && at < HEAD_SIZE; at += 4 * WARP) {
    const auto quarter = Quarter::merged<HEAD_PARTIALS>(shared_partials + warp * HEAD_PARTIALS * PARTIAL_SIZE, HEAD_PARTIALS, at);
    if (splits == 1) quarter.store_result(out, at, layout.out.element);
    else quarter.store_partial(partial, at);
  }
#if __CUDA_ARCH__ >= 900
  if (!is_clustered) return;
  __syncwarp();
  cluster_publish(), cluster_wait();
  for (int at = 4 * lane; warp < heads && warp % splits == split && at < HEAD_SIZE; at += 4 * WARP)
    Quarter::merged<8>(inbox, splits, at).store_result(out, at, layout.out.element);
#endif
}
