// Device code as people write it, for the compatibility header and for clang's output at each level.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <stdint.h>

#include "ordinary.cuh"

extern "C" __global__ void saxpy(float a, const float *x, float *y, int n) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
    y[i] = a * x[i] + y[i];
}

__global__ void block_sums(const float *x, float *total, unsigned *positives, int n) {
  extern __shared__ float partial[];
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  float sum = i < n ? x[i] : 0;
  const unsigned votes = __ballot_sync(0xffffffff, sum > 0);
  for (int distance = 16; distance; distance /= 2) sum += __shfl_down_sync(0xffffffff, sum, distance);
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = sum, atomicAdd(positives, __popc(votes));
  __syncthreads();
  if (threadIdx.x < blockDim.x / 32) atomicAdd(total, partial[threadIdx.x]);
}

namespace tiles {
template <class T, int SIDE> __global__ void product(const T *a, const T *b, T *c, int n) {
  __shared__ T left[SIDE][SIDE], right[SIDE][SIDE];
  const int row = blockIdx.y * SIDE + threadIdx.y, column = blockIdx.x * SIDE + threadIdx.x;
  T sum = 0;
  for (int first = 0; first < n; first += SIDE) {
    left[threadIdx.y][threadIdx.x] = a[row * n + first + threadIdx.x];
    right[threadIdx.y][threadIdx.x] = b[(first + threadIdx.y) * n + column];
    __syncthreads();
    for (int k = 0; k < SIDE; ++k) sum += left[threadIdx.y][k] * right[k][threadIdx.x];
    __syncthreads();
  }
  c[row * n + column] = sum;
}
template __global__ void product<float, 16>(const float *, const float *, float *, int);
template __global__ void product<double, 8>(const double *, const double *, double *, int);
}  // namespace tiles

__global__ void places(int *out) {
  const int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  const int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  out[block * blockDim.x * blockDim.y * blockDim.z + thread] = 1000 * block + thread;
}

__device__ __attribute__((noinline)) int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
__device__ __attribute__((noinline)) void add_to(int *anywhere, int amount) { *anywhere += amount; }
__constant__ int PRIMES[5] = {2, 3, 5, 7, 11};

// Calls, a stack, private arrays with an unknown index, and pointers into any space.
__global__ void control(const int *x, int *out) {
  __shared__ int shared[96];
  int own[8], i = threadIdx.x;
  for (int k = 0; k < 8; ++k) own[k] = x[(i + 7 * k) % 96];
  for (int k = 1; k < 8; ++k)
    for (int j = k; j > 0 && own[j - 1] > own[j]; --j) exchange(own[j - 1], own[j]);
  shared[i] = out[i] = 0;
  add_to(i % 3 == 0 ? own + 3 : i % 3 == 1 ? shared + i : out + i, fibonacci(i % 9));
  out[i] += own[3] + shared[i] + PRIMES[i % 5] * own[i % 2];
}

__global__ void integers(const int64_t *a, const int64_t *b, int64_t *out) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  const int64_t x = a[i], y = b[i];
  const int64_t results[] = {x / y, x % y, x * y, (int64_t)((uint64_t)x / (uint64_t)y), x >> (y & 63),
                             (int)x / (int)y, (short)x * (short)y, (uint8_t)x / (uint8_t)y, max(x, y),
                             __clzll(x), __popcll(x), (int64_t)(double)(x / 2)};
  for (int k = 0; k < 12; ++k) out[12 * i + k] = results[k];
}

struct Scale { float factor; short shift; };

__global__ void narrow(const half2 *x, Scale scale, half2 *squares, __nv_bfloat16 *sums) {
  const half2 pair = x[threadIdx.x];
  squares[threadIdx.x] = __hmul2(pair, pair);
  sums[threadIdx.x] = __float2bfloat16(scale.factor * __half2float(pair.x) + scale.shift);
}

template <class T> __global__ void quotients(const T *a, const T *b, T *out) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[2 * i] = a[i] / b[i], out[2 * i + 1] = sqrt(a[i]);
}
template __global__ void quotients<float>(const float *, const float *, float *);
template __global__ void quotients<double>(const double *, const double *, double *);

__global__ void counters(const int *x, int *out, double *sum, unsigned long long *wide) {
  __shared__ int least;
  if (threadIdx.x == 0) least = INT_MAX;
  __syncthreads();
  const int own = x[threadIdx.x];
  atomicMin(&least, own), atomicMax(out + 1, own), atomicXor(out + 2, own), atomicAdd(sum, (double)own);
  atomicAdd(wide, 1ull << 31), atomicInc((unsigned *)out + 3, 9);
  for (int seen = 0, old; (old = atomicCAS(out + 4, seen, seen + own)) != seen;) seen = old;
  const int odd = __syncthreads_count(own & 1);
  if (threadIdx.x == 0) out[0] = least, out[5] = odd;
}
