// The baselines of cub_baselines.py. Each queues its work on a stream, and returns CUDA's status.
#include <cub/cub.cuh>

struct Call {
  const void *x;
  void *out, *scratch;
  size_t scratch_bytes;
  int length, bins;
  cudaStream_t stream;
};

extern "C" int sum(Call c) {
  return cub::DeviceReduce::Sum(c.scratch, c.scratch_bytes, (const float *)c.x, (float *)c.out,
                                c.length, c.stream);
}

extern "C" int scan(Call c) {
  return cub::DeviceScan::InclusiveSum(c.scratch, c.scratch_bytes, (const float *)c.x,
                                       (float *)c.out, c.length, c.stream);
}

// CUB is fastest with counts of 32 bits.
extern "C" int histogram_of_uint8(Call c) {
  return cub::DeviceHistogram::HistogramEven(c.scratch, c.scratch_bytes, (const uint8_t *)c.x,
                                             (int *)c.out, c.bins + 1, 0, 256, c.length, c.stream);
}

extern "C" int histogram_of_float32(Call c) {
  return cub::DeviceHistogram::HistogramEven(c.scratch, c.scratch_bytes, (const float *)c.x,
                                             (int *)c.out, c.bins + 1, 0.f, 1.f, c.length, c.stream);
}

__global__ void copy_vectors(const float4 *x, float4 *out, int count) {
  const int at = blockIdx.x * blockDim.x + threadIdx.x;
  if (at < count) out[at] = x[at];
}

extern "C" int copy(Call c) {
  const int count = c.length / 4;
  copy_vectors<<<(count + 255) / 256, 256, 0, c.stream>>>((const float4 *)c.x, (float4 *)c.out, count);
  return cudaGetLastError();
}
