// The portability header: a kernel written against these names compiles as CUDA, HIP and OpenCL C.
//
//   WW_KERNEL(threads) void name(WW_ARRAY(const float, x), int n) { WW_OPEN(x); ... }
//
// Grids and blocks are one-dimensional. OpenCL cannot point into the middle of a buffer, so there
// WW_ARRAY also declares an offset, which WW_OPEN applies. WW_SHARED declares an array in shared
// memory, and WW_LOCAL qualifies a pointer into one. ww_barrier orders a block's accesses to shared
// memory, and ww_global_barrier those to global memory too.
#pragma once

typedef unsigned char ww_u8;
typedef unsigned short ww_u16;
typedef unsigned int ww_u32;

#if defined(__OPENCL_VERSION__)

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define WW_HAS_FLOAT64
#endif
typedef long ww_i64;
typedef unsigned long ww_u64;
#define WW_KERNEL(threads) __kernel __attribute__((reqd_work_group_size(threads, 1, 1)))
#define WW_FUNCTION static inline __attribute__((always_inline))
#define WW_GLOBAL __global
#define WW_LOCAL __local
#define WW_SHARED __local
#define WW_ARRAY(type, name) __global type *name, long name##_offset
#define WW_OPEN(name) name += name##_offset / (long)sizeof(*name)
#define ww_thread() ((int)get_local_id(0))
#define ww_block() ((int)get_group_id(0))
#define ww_blocks() ((int)get_num_groups(0))
#define ww_barrier() barrier(CLK_LOCAL_MEM_FENCE)
#define ww_global_barrier() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define ww_atomic_add(address, value) atomic_add(address, value)
#define ww_bits(value) as_uint(value)
#define ww_float(bits) as_float(bits)
#define ww_fma(a, b, c) fma(a, b, c)
#define ww_abs(value) fabs(value)
#define ww_exp2(value) exp2(value)

#else

typedef long long ww_i64;
typedef unsigned long long ww_u64;
#define WW_GLOBAL
#define WW_LOCAL
#define WW_HAS_FLOAT64
#define WW_ARRAY(type, name) type *name
#define WW_OPEN(name)
#define ww_global_barrier() ww_barrier()

#if defined(__HIP__)
#define WW_KERNEL(threads) \
  extern "C" __attribute__((global, amdgpu_flat_work_group_size(threads, threads)))
#define WW_FUNCTION static inline __attribute__((device, always_inline))
#define WW_SHARED __attribute__((shared))
#define ww_thread() ((int)__builtin_amdgcn_workitem_id_x())
#define ww_block() ((int)__builtin_amdgcn_workgroup_id_x())
#define ww_blocks() ((int)(__builtin_amdgcn_grid_size_x() / __builtin_amdgcn_workgroup_size_x()))
#define ww_atomic_add(address, value) __atomic_fetch_add(address, value, __ATOMIC_RELAXED)
#define ww_bits(value) __builtin_bit_cast(ww_u32, value)
#define ww_float(bits) __builtin_bit_cast(float, bits)
#define ww_fma(a, b, c) __builtin_elementwise_fma(a, b, c)
#define ww_abs(value) __builtin_elementwise_abs(value)
#define ww_exp2(value) __builtin_exp2f(value)
WW_FUNCTION void ww_barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}
#else
#define WW_KERNEL(threads) extern "C" __global__ __launch_bounds__(threads)
#define WW_KERNEL_SHARING(threads, blocks) extern "C" __global__ __launch_bounds__(threads, blocks)
#define WW_FUNCTION static __device__ __forceinline__
#define WW_SHARED __shared__
#define ww_thread() ((int)threadIdx.x)
#define ww_block() ((int)blockIdx.x)
#define ww_blocks() ((int)gridDim.x)
#define ww_barrier() __syncthreads()
#define ww_atomic_add(address, value) atomicAdd(address, value)
#define ww_bits(value) __float_as_uint(value)
#define ww_float(bits) __uint_as_float(bits)
#define ww_fma(a, b, c) fma(a, b, c)
#define ww_abs(value) fabs(value)
#define ww_exp2(value) exp2f(value)
#endif

#endif

// Limits the registers so that `blocks` blocks fit on one SM. Only CUDA has such launch bounds.
#ifndef WW_KERNEL_SHARING
#define WW_KERNEL_SHARING(threads, blocks) WW_KERNEL(threads)
#endif

// Programmatic dependent launch (PDL): a launch with `pdl` may start while the previous kernel
// still runs. Until this returns, it may prefetch into L2 but must neither load nor store global
// memory.
WW_FUNCTION void pdl_wait() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// The PDL trigger: once every block has called it, the next kernel may start.
WW_FUNCTION void pdl_launch_dependents() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

#define WW_ALIGNED(bytes) __attribute__((aligned(bytes)))
#define WW_UNROLLED(index, count) _Pragma("unroll") for (int index = 0; index < (count); ++index)
#define WW_MIN(a, b) ((a) < (b) ? (a) : (b))
#define WW_MAX(a, b) ((a) > (b) ? (a) : (b))
#define WW_PASTE_(a, b) a##b
#define WW_PASTE(a, b) WW_PASTE_(a, b)
#define WW_CEIL_DIV(count, step) (((count) + (step) - 1) / (step))
