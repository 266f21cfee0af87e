// A program as people write them, host code and all.
#include <cooperative_groups.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <array>
#include <cassert>
#include <cmath>
#include <iostream>
#include <maths/squares.cuh>
#include <memory>
#include <vector>

#include "../check.h"
using namespace std;

__global__ void tkernel() {}
__global__ void fill(int *out) { out[threadIdx.x] = FILL; }
__global__ void fill(float4 *out) { out[threadIdx.x] = make_float4(1, 2, 3, 4); }
static __global__ void _max(int *out) { atomicMax(out, max((int)threadIdx.x, 3)); }
extern "C"__global__ void plain(half *x, __nv_bfloat16 *y) { *y = __float2bfloat16(__half2float(*x)); }

namespace {
__global__ void hidden(array<float, 2> *x) { assert(x), (*x)[0] = std::sqrt((*x)[1]) + std::tanh(0.0f * (*x)[1]); }
}  // namespace

namespace tiles {
template <class T, int COUNT, enable_if_t<(COUNT > 0), int> = 0> __global__ void sums(T *x) {
  extern __shared__ char bytes[];
  T *held = (T *)bytes;
  held[threadIdx.x] = squared(x[threadIdx.x]);
  cooperative_groups::this_thread_block().sync();
  x[threadIdx.x] = __shfl_xor_sync(0xffffffff, held[threadIdx.x], 1) + held[COUNT];
}
}  // namespace tiles

__constant__ int STEPS[3] = {10, 20, 30};
__device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
__device__ __noinline__ int stepped(int n) { return fibonacci(n) + STEPS[n % 3]; }
__device__ int negated(int n) { return -n; }
__device__ int (*CHOICES[2])(int) = {negated, stepped};
__global__ void calls(int *out) { out[threadIdx.x] = CHOICES[threadIdx.x % 2](threadIdx.x); }

__global__ void greet(unsigned *buffer, int number) { printf("one; two  %d\n", number); }
__global__ void farewell() { printf("bye\n"); }
__global__ void sample(cudaTextureObject_t texture, float *out) { *out = tex1Dfetch<float>(texture, 0); }

int main() {
  cudaDeviceProp properties;
  CHECK(cudaGetDeviceProperties(&properties, 0));
  vector<half> halves(min(properties.warpSize, 64), __float2half(rsqrtf(4)));
  float *x;
  CHECK(cudaMalloc(&x, 128));
  unique_ptr<void, decltype(&cudaFree)> owner(x, cudaFree);
  CHECK(cudaMemcpyToSymbol(STEPS, x, 4));
  cudaStream_t stream;
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  size_t count = halves.size();
  dim3 block{count};
  tiles::sums<float, 2><<<1, block, 128, stream>>>(x);
  tiles::sums<double, 3> << <1, block, 256 >> > ((double *)x);
  _max<<<1, 1>>>((int *)x);
  hidden<<<1, 1>>>(nullptr);
  cout << std::abs(-1.5) << isnan(1.f) << endl;
}
