// The first two rungs of correlate, and the first of stencil: a thread for each cell, which reads
// its whole window from global memory.
//
// With IN_CONSTANT, the weights come through the constant cache, which broadcasts to all lanes.
// CUDA fills `__constant__` memory only from the host, where these weights may never have been, so
// there it uses the read-only cache instead.
#if IN_CONSTANT
#if defined(__OPENCL_VERSION__)
#define WEIGHTS_SPACE __constant
#define WEIGHTS_PARAMETER __constant weight_t *weights, long weights_offset
#define WEIGHT_AT(tap) weights[tap]
#else
#define WEIGHTS_SPACE
#define WEIGHTS_PARAMETER const weight_t *weights
#if defined(__HIP__)
#define WEIGHT_AT(tap) ((__attribute__((address_space(4))) const weight_t *)(ww_u64)weights)[tap]
#else
#define WEIGHT_AT(tap) __ldg(weights + (tap))
#endif
#endif
#endif
#include "window.h"

WW_KERNEL(THREADS_X * THREADS_Y) void window_naive(WINDOW_PARAMETERS) {
  OPEN_WINDOW;
  const Cell origin = tile_origin(g);
  const int y = origin.y + ww_thread() / THREADS_X, column = origin.x + ww_thread() % THREADS_X;
  if (y < g.size.y && column < g.size.x)
    out[OFFSET(g.target, origin.z, y, column)] = naive_sum(x, weights, g, fill_value, origin.z, y, column);
}
