// CUDA's qualifiers, indices, barriers, shuffles and votes on AMD.
//
// HIP's forms span a whole wave, of `warpSize` lanes. In a .cu file, a warp has 32 lanes on every
// target, as its author expects, and a wave of 64 is two of them.
#pragma once

#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __host__ __attribute__((host))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))
#define __forceinline__ inline __attribute__((always_inline))
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(threads, ...) __attribute__((amdgpu_flat_work_group_size(1, threads)))
#define __managed__ __attribute__((managed))
#define __grid_constant__
#define __maxnreg__(count)
#define WW_DEVICE static __device__ __forceinline__
#define WW_ANYWHERE static __host__ __device__ __forceinline__
typedef unsigned long size_t;
typedef long ptrdiff_t;
#include "vectors.h"

#define WW_INDEX(name, value)                                                                  \
  struct ww_##name {                                                                           \
    __declspec(property(get = get_x)) unsigned x;                                              \
    __declspec(property(get = get_y)) unsigned y;                                              \
    __declspec(property(get = get_z)) unsigned z;                                              \
    WW_DEVICE unsigned get_x() { return value(x); }                                            \
    WW_DEVICE unsigned get_y() { return value(y); }                                            \
    WW_DEVICE unsigned get_z() { return value(z); }                                            \
    __device__ operator uint3() const { return {x, y, z}; }                                    \
    __device__ operator dim3() const { return {x, y, z}; }                                     \
  };                                                                                           \
  static constexpr __device__ ww_##name name = {}
#define WW_THREAD(axis) __builtin_amdgcn_workitem_id_##axis()
#define WW_BLOCK(axis) __builtin_amdgcn_workgroup_id_##axis()
#define WW_THREADS(axis) __builtin_amdgcn_workgroup_size_##axis()
#define WW_BLOCKS(axis) __builtin_amdgcn_grid_size_##axis() / WW_THREADS(axis)
WW_INDEX(threadIdx, WW_THREAD);
WW_INDEX(blockIdx, WW_BLOCK);
WW_INDEX(blockDim, WW_THREADS);
WW_INDEX(gridDim, WW_BLOCKS);

#if defined(__GFX9__) && !defined(WW_FROM_CUDA)
static constexpr int warpSize = 64;
typedef unsigned long long ww_lanes;
#else
static constexpr int warpSize = 32;
typedef unsigned ww_lanes;
#endif

WW_DEVICE void __syncthreads() { ww_barrier(); }
WW_DEVICE void __threadfence_block() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup"); }
WW_DEVICE void __threadfence() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "agent"); }
WW_DEVICE void __threadfence_system() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, ""); }
WW_DEVICE void __trap() { __builtin_trap(); }
WW_DEVICE long long clock64() { return __builtin_readcyclecounter(); }
WW_DEVICE long clock() { return clock64(); }
WW_DEVICE void __nanosleep(unsigned nanoseconds) {  // a unit of s_sleep is 64 cycles
  for (unsigned units = nanoseconds / 32; units; --units) __builtin_amdgcn_s_sleep(1);
}
WW_DEVICE void __syncwarp(ww_lanes = -1) {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

WW_DEVICE int __syncthreads_count(int holds) {
  __shared__ int count;
  if ((threadIdx.x | threadIdx.y | threadIdx.z) == 0) count = 0;
  __syncthreads();
  if (holds) __atomic_fetch_add(&count, 1, __ATOMIC_RELAXED);
  __syncthreads();
  const int total = count;
  __syncthreads();
  return total;
}
WW_DEVICE int __syncthreads_or(int holds) { return __syncthreads_count(holds) != 0; }
WW_DEVICE int __syncthreads_and(int holds) { return __syncthreads_count(!holds) == 0; }

WW_DEVICE int ww_wave_lane() { return __builtin_amdgcn_mbcnt_hi(~0u, __builtin_amdgcn_mbcnt_lo(~0u, 0)); }
WW_DEVICE int __lane_id() { return ww_wave_lane() % warpSize; }

// From that place among `width` lanes, or the lane's own value if there is none.
template <class T> WW_DEVICE T ww_shuffle(T value, int place, int width) {
  const int own = ww_wave_lane(), source = place >= 0 && place < width ? own - own % width + place : own;
  int words[WW_CEIL_DIV(sizeof(T), 4)] = {};
  __builtin_memcpy(words, &value, sizeof(T));
  for (int &word : words) word = __builtin_amdgcn_ds_bpermute(4 * source, word);
  __builtin_memcpy(&value, words, sizeof(T));
  return value;
}

// The lanes of a wave run together, so a mask adds nothing.
#define WW_SHUFFLE(name, place)                                                                     \
  template <class T> WW_DEVICE T name(T value, int by, int width = warpSize) {                      \
    const int own = ww_wave_lane() % width;                                                         \
    return ww_shuffle(value, place, width);                                                         \
  }                                                                                                 \
  template <class T> WW_DEVICE T name##_sync(unsigned long long, T value, int by, int width = warpSize) { \
    return name(value, by, width);                                                                  \
  }
WW_SHUFFLE(__shfl, by & (width - 1))
WW_SHUFFLE(__shfl_up, own - by)
WW_SHUFFLE(__shfl_down, own + by)
WW_SHUFFLE(__shfl_xor, own ^ by)

WW_DEVICE ww_lanes __ballot(int holds) { return __builtin_amdgcn_ballot_w64(holds) >> (ww_wave_lane() - __lane_id()); }
WW_DEVICE ww_lanes __activemask() { return __ballot(1); }
WW_DEVICE int __any(int holds) { return __ballot(holds) != 0; }
WW_DEVICE int __all(int holds) { return __ballot(!holds) == 0; }
WW_DEVICE ww_lanes __ballot_sync(unsigned long long lanes, int holds) { return __ballot(holds) & lanes; }
WW_DEVICE int __any_sync(unsigned long long lanes, int holds) { return __ballot_sync(lanes, holds) != 0; }
WW_DEVICE int __all_sync(unsigned long long lanes, int holds) { return __ballot_sync(lanes, !holds) == 0; }

template <class T> WW_DEVICE bool ww_has_same_bits(T a, T b) {
  typedef unsigned _BitInt(8 * sizeof(T)) Bits;
  return __builtin_bit_cast(Bits, a) == __builtin_bit_cast(Bits, b);
}

// Each round, the lanes that hold the first waiting lane's value leave together.
template <class T> WW_DEVICE ww_lanes __match_any_sync(unsigned long long lanes, T value) {
  ww_lanes peers = 0;
  for (ww_lanes waiting = __activemask() & lanes; waiting;) {
    const T leading = __shfl(value, __builtin_ctzll(waiting));
    const bool is_same = ww_has_same_bits(leading, value);
    const ww_lanes same = __ballot(is_same) & waiting;
    if (is_same) peers = same;
    waiting &= ~same;
  }
  return peers;
}
template <class T> WW_DEVICE ww_lanes __match_all_sync(unsigned long long lanes, T value, int *agree) {
  const ww_lanes taking_part = __activemask() & lanes;
  *agree = __all_sync(lanes, ww_has_same_bits(value, __shfl(value, __builtin_ctzll(taking_part))));
  return *agree ? lanes : 0;
}

#define WW_WARP_REDUCTION(name, combined)                                            \
  template <class T> WW_DEVICE T __reduce_##name##_sync(unsigned long long lanes, T value) { \
    ww_lanes rest = __activemask() & lanes;                                          \
    T a = __shfl(value, __builtin_ctzll(rest));                                      \
    while (rest &= rest - 1) {                                                       \
      const T b = __shfl(value, __builtin_ctzll(rest));                              \
      a = combined;                                                                  \
    }                                                                                \
    return a;                                                                        \
  }
WW_WARP_REDUCTION(add, a + b) WW_WARP_REDUCTION(min, WW_MIN(a, b)) WW_WARP_REDUCTION(max, WW_MAX(a, b))
WW_WARP_REDUCTION(and, a & b) WW_WARP_REDUCTION(or, a | b) WW_WARP_REDUCTION(xor, a ^ b)
