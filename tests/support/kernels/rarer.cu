// The less common parts of the compatibility header.
#include <cooperative_groups.h>
#include <cuComplex.h>
#include <cuda_fp16.h>
#include <math_constants.h>
namespace cg = cooperative_groups;

template <class T, int COUNT> __device__ void put(T *out, const T (&results)[COUNT]) {
  for (int k = 0; k < COUNT; ++k) out[COUNT * (blockIdx.x * blockDim.x + threadIdx.x) + k] = results[k];
}

template <class T> __global__ void functions(const T *in, T *out) {
  const T x = in[blockIdx.x * blockDim.x + threadIdx.x];
  int twos;
  T whole;
  put<T>(out, {cbrt(x), hypot(x, (T)3), asinh(x), acosh(x), atanh(x), exp10(x), sinpi(x), cospi(x), lgamma(x),
               tgamma(x), erfinv(x), erfcinv(x), normcdf(x), normcdfinv(x), remainder(x, (T)0.75), fdim(x, (T)1),
               logb(x), frexp(x, &twos), modf(x, &whole), nextafter(x, (T)1)});
}
template __global__ void functions<float>(const float *, float *);
template __global__ void functions<double>(const double *, double *);

__global__ void bits(const unsigned *in, unsigned *out) {
  const unsigned a = in[threadIdx.x], b = in[63 - threadIdx.x];
  put<unsigned>(out, {__byte_perm(a, b, 0x7150), __funnelshift_l(a, b, 40), __funnelshift_rc(a, b, 40), __usad(a, b, 1),
                      (unsigned)__dp4a((int)a, (int)b, 5), __umul24(a, b), (unsigned)__float2int_rd((int)a / 1024 * 0.25f)});
}

__global__ void groups(const int *in, int *out) {
  const int x = in[threadIdx.x];
  const auto tile = cg::tiled_partition<8>(cg::this_thread_block());
  int among_odd = 0;
  if (x & 1) among_odd = cg::reduce(cg::coalesced_threads(), x, cg::plus<int>());
  put<int>(out, {cg::reduce(tile, x, cg::greater<int>()), cg::exclusive_scan(tile, x), (int)tile.ballot(x & 1),
                 (int)tile.meta_group_rank(), among_odd, (int)__match_any_sync(0xffffffff, x % 3),
                 __reduce_add_sync(0xffffffff, x)});
}

__global__ void halves(const half *in, half *out, half *totals, cuComplex *quotient) {
  __shared__ volatile half held[64];
  half lowered = in[threadIdx.x];
  lowered--;
  held[threadIdx.x] = ++lowered;
  const half x = held[threadIdx.x];
  const half2 pair = __hfma2(__half2half2(x), make_half2(x, 2), __float2half2_rn(1));
  put<half>(out, {pair.x, __high2half(pair), hsqrt(__habs(x)), __hgt(x, 0) ? x : __int2half_rn(7)});
  atomicAdd(totals + threadIdx.x % 3, x);
  *quotient = cuCdivf(make_cuComplex(CUDART_PI_F, 2), make_cuComplex(3, -4));
}
