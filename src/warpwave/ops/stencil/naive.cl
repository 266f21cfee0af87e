// The first rung: a thread for each cell, which reads its whole window from global memory.
//
// With IN_CONSTANT, the weights come through the cache for data that no thread writes and that all
// lanes read at once. CUDA fills its own constant memory only from the host, where these weights
// may never have been, so there it is the read-only cache.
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

WW_KERNEL(ACROSS * DOWN) void window_naive(WINDOW_PARAMETERS) {
  OPEN_WINDOW;
  const Cell corner = corner_of_block(g);
  const int y = corner.y + ww_thread() / ACROSS, column = corner.x + ww_thread() % ACROSS;
  if (y < g.size.y && column < g.size.x)
    out[OFFSET(g.target, corner.z, y, column)] = plain_sum(x, weights, g, beyond, corner.z, y, column);
}
