// CUDA's qualifiers, indices, barriers and fences on AMD.
#pragma once

// These expand among a user's macros, and so have only reserved words.
#define __global__ __attribute__((__global__))
#define __device__ __attribute__((__device__))
#define __host__ __attribute__((__host__))
#define __shared__ __attribute__((__shared__))
#define __constant__ __attribute__((__constant__))
#define __forceinline__ __inline__ __attribute__((__always_inline__))
#define __align__(bytes) __attribute__((__aligned__(bytes)))
#define __launch_bounds__(threads, ...) __attribute__((__amdgpu_flat_work_group_size__(1, threads)))
#define __managed__ __attribute__((__managed__))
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
