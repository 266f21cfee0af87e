// Shuffles, votes, matches and warp reductions, for the same results on NVIDIA and on AMD.
#include <cooperative_groups.h>
#include <cooperative_groups/scan.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
namespace cg = cooperative_groups;

const unsigned ALL = 0xffffffff;
__device__ int own_thread() { return threadIdx.y * blockDim.x + threadIdx.x; }

template <class T, int COUNT> __device__ void put(T *out, const T (&results)[COUNT]) {
  for (int k = 0; k < COUNT; ++k) out[COUNT * (blockIdx.x * blockDim.x * blockDim.y + own_thread()) + k] = results[k];
}

// A block for each pair of a width and a lane, a distance or a mask.
__global__ void shuffles(const int2 *cases, int *out) {
  const int t = own_thread(), width = cases[blockIdx.x].x, by = cases[blockIdx.x].y;
  put<int>(out, {__shfl_sync(ALL, t, by, width), __shfl_up_sync(ALL, t, by, width),
                 __shfl_down_sync(ALL, t, by, width), __shfl_xor_sync(ALL, t, by, width)});
}

template <class T> __global__ void values(const T *in, T *out) {
  const T x = in[threadIdx.x];
  static_assert(sizeof(__shfl_sync(ALL, x, 0)) == sizeof(T), "it keeps its type");
  put<T>(out, {__shfl_sync(ALL, x, 11, 8), __shfl_up_sync(ALL, x, 11, 16), __shfl_down_sync(ALL, x, 11),
               __shfl_xor_sync(ALL, x, 11, 8)});
}
#define OF(T) template __global__ void values<T>(const T *, T *);
OF(float) OF(double) OF(long long) OF(__half) OF(__half2) OF(__nv_bfloat16) OF(__nv_bfloat162)

// Each thread names its own lanes, and those with none leave.
__global__ void votes(const unsigned *masks, const int *in, long long *out) {
  const unsigned lanes = masks[threadIdx.x];
  if (!lanes) return;
  const int x = in[threadIdx.x];
  int agree;
  const unsigned agreeing = __match_all_sync(lanes, x / 8, &agree);
  put<long long>(out, {__ballot_sync(lanes, x & 1), __any_sync(lanes, x > 7), __all_sync(lanes, x < 8), __uni_sync(lanes, x > 7),
                       __match_any_sync(lanes, x), __match_any_sync(lanes, (long long)x << 32),
                       __match_any_sync(lanes, x & 1 ? 0.0f : -0.0f), agreeing, agree,
                       __reduce_add_sync(lanes, x > 2), __reduce_add_sync(lanes, (signed char)(100 + x)),
                       __reduce_min_sync(lanes, -x), __reduce_max_sync(lanes, (unsigned)-x), __reduce_or_sync(lanes, -x),
                       __reduce_and_sync(lanes, ~x), __reduce_xor_sync(lanes, x)});
}

struct Triple { short a, b, c; };
struct Second { __device__ int operator()(int, int second) const { return second; } };

template <class Group> __device__ void put_votes(const Group &group, int x, long long *out) {
  int agree;
  const unsigned agreeing = group.match_all(x / 8, agree);
  const Triple from_next = group.shfl_down(Triple{1, 2, (short)x}, 1);
  put<long long>(out, {(long long)group.thread_rank(), (long long)group.size(), group.ballot(x & 1), group.any(x > 7), group.all(x < 8),
                       group.match_any(x), agreeing, agree, group.shfl(x, group.size() - 1), group.shfl_up(x, 2), from_next.c,
                       cg::inclusive_scan(group, x, Second())});
}

__global__ void tiles(const int *in, long long *out) {
  put_votes(cg::tiled_partition<8>(cg::tiled_partition<32>(cg::this_thread_block())), in[threadIdx.x], out);
}

__global__ void coalesced(const unsigned *masks, const int *in, long long *out) {
  if (masks[threadIdx.x]) put_votes(cg::coalesced_threads(), in[threadIdx.x], out);
}

__global__ void tiles_by_a_variable(int size, int *out) {
  __shared__ int held[64];
  const cg::thread_group tile = cg::tiled_partition(cg::this_thread_block(), size);
  held[threadIdx.x] = threadIdx.x;
  tile.sync();
  put<int>(out, {(int)tile.thread_rank(), (int)tile.size(), held[threadIdx.x - tile.thread_rank()]});
}
