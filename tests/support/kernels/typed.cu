// Parameters of each kind, behind typedefs, templates and `extern "C"`.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <stdint.h>

typedef float real;
struct Point { float x, y, z; };

extern "C" __global__ void scale(real factor, const real *x, real *y) { y[threadIdx.x] = factor * x[threadIdx.x]; }
__global__ void unmarked(float factor, float *x, float *y) { y[threadIdx.x] = factor * x[threadIdx.x]; }
__global__ void count(uint32_t step, size_t *total) { *total += step; }
__global__ void move(const float4 *x, void *y) { *(float4 *)y = *x; }
extern "C" __global__ void shift(Point by, Point *points) { points[threadIdx.x].z += by.z; }

template <class T, unsigned N> __global__ void fill(T *out) { out[threadIdx.x] = T(float(N)); }
template __global__ void fill<half, 2>(half *);
template __global__ void fill<nv_bfloat16, 2>(nv_bfloat16 *);
template __global__ void fill<uint8_t, 3>(uint8_t *);
template __global__ void fill<int64_t, 4>(int64_t *);
template __global__ void fill<unsigned, 5>(unsigned *);

__device__ __attribute__((noinline)) void clear(float *x) { *x = 0; }
__global__ void indirect(float *called, float *added, float *either, float *read, float **kept, float *stored) {
  clear(called);
  atomicAdd(added, read[1]);
  *(read[0] > 0 ? either + 1 : added) = 1;
  *kept = stored;
}
