// HIP's shuffles and votes, which span a wave.
#include <hip/hip_cooperative_groups.h>
#include <hip/hip_runtime.h>

__global__ void shuffles(const int2 *cases, int4 *out) {
  const int t = threadIdx.x, width = cases[blockIdx.x].x, by = cases[blockIdx.x].y;
  out[blockIdx.x * blockDim.x + t] = {__shfl(t, by, width), __shfl_up(t, by, width), __shfl_down(t, by, width), __shfl_xor(t, by, width)};
}

__global__ void votes(const int *in, unsigned long long (*out)[5]) {
  const int x = in[threadIdx.x];
  const auto wave = cooperative_groups::tiled_partition<warpSize>(cooperative_groups::this_thread_block());
  int agree;
  auto &own = out[threadIdx.x];
  own[0] = ~__ballot(x & 1), own[1] = __match_any(x), own[2] = __match_any(x & 1 ? 0.0f : -0.0f);
  own[3] = __match_all(7, &agree), own[4] = wave.ballot(x & 1);
}
