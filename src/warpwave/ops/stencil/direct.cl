// One step of a small window, read straight from global memory. A thread computes one vector of
// cells in each of PLANES planes, and relies on the caches for its neighbours.
//
// With no halo exchange and no barriers, blocks are short and go through memory in order, which
// DRAM serves faster than the long columns of march.cl.
#include "window.h"
#include "portable/vector_access.h"

#define COLUMNS (VEC_SIZE + FX - 1)
#define IS_WHOLE (WHOLE_ROWS && X_ACCESS == ALIGNED)

typedef VECTOR_TYPE(real_t) Vector;

// Like boundary_index, for a grid longer than the window's radius, but with no branch to delay the
// loads. A ghost cell of a CONSTANT grid is loaded from inside the grid, and then replaced.
WW_FUNCTION ww_u32 branchless_boundary_index(int at, int size) {
  const int edge = MODE == REFLECT, past = at - size;
  if (MODE == WRAP) at = at < 0 ? at + size : past < 0 ? at : past;
  if (MODE == REFLECT || MODE == MIRROR) at = at < 0 ? -at - edge : past < 0 ? at : size - 2 + edge - past;
  return WW_MIN(WW_MAX(at, 0), size - 1);
}

// Without these launch bounds (768 threads per SM), the compiler saves registers by delaying loads.
WW_KERNEL_SHARING(THREADS_X * THREADS_Y, 768 / (THREADS_X * THREADS_Y)) void window_direct(WINDOW_PARAMETERS) {
  OPEN_WINDOW;
  const Cell origin = tile_origin(g);
  const int left = origin.x + (ww_u32)ww_thread() % THREADS_X * VEC_SIZE;
  const int y = origin.y + (ww_u32)ww_thread() / THREADS_X;
  if (left >= g.size.x || y >= g.size.y) return;
  ww_u32 columns[COLUMNS], rows[FY];
  WW_UNROLLED(c, COLUMNS) columns[c] = branchless_boundary_index(left + c - RADIUS_X, g.size.x);
  WW_UNROLLED(i, FY) rows[i] = branchless_boundary_index(y + i - RADIUS_Y, g.size.y);

  Vector accum[PLANES], centres[PLANES];
  WW_UNROLLED(p, PLANES) WW_UNROLLED(e, VEC_SIZE) accum[p].at[e] = 0;
  WW_UNROLLED(plane, PLANES + FZ - 1) WW_UNROLLED(i, FY) {
    const int z = origin.z + plane - RADIUS_Z;
    const bool is_outside = is_near_edge(z, 0, g.size.z) | is_near_edge(y + i - RADIUS_Y, 0, g.size.y);
    WW_GLOBAL const input_t *line = x + OFFSET(g.source, branchless_boundary_index(z, g.size.z), rows[i], 0);
    Vector own;
    if (IS_WHOLE) own = *(WW_GLOBAL const Vector *)(line + left);
    real_t neighbours[COLUMNS];
    WW_UNROLLED(c, COLUMNS) {
      const int e = c - RADIUS_X;
      if (IS_WHOLE && e >= 0 && e < VEC_SIZE) neighbours[c] = own.at[WW_MIN(WW_MAX(e, 0), VEC_SIZE - 1)];
      else neighbours[c] = line[columns[c] * STEP(X_ACCESS, g.source.x)];
      if (MODE == CONSTANT && (is_outside || is_near_edge(left + e, 0, g.size.x))) neighbours[c] = fill_value;
    }
    WW_UNROLLED(p, PLANES) if (plane - p >= 0 && plane - p < FZ) WW_UNROLLED(e, VEC_SIZE) {
      if (plane - p == RADIUS_Z && i == RADIUS_Y) centres[p].at[e] = neighbours[RADIUS_X + e];
      WW_UNROLLED(k, FX) if (IS_TAP(TAP(plane - p, i, k)))
        accum[p].at[e] = ww_fma(weights[TAP(plane - p, i, k)], neighbours[e + k], accum[p].at[e]);
    }
  }

  const ww_i64 step = STEP(OUT_ACCESS, g.target.x);
  real_t probe = 0;
  WW_UNROLLED(p, PLANES) {
    WW_GLOBAL real_t *target = out + OFFSET(g.target, origin.z + p, y, 0) + left * step;
    WW_UNROLLED(e, VEC_SIZE) {
      if (is_fixed(g, origin.z + p, y, left + e)) accum[p].at[e] = centres[p].at[e];
      probe += accum[p].at[e];
    }
    if (origin.z + p >= g.size.z) continue;
    if (WHOLE_ROWS || left + VEC_SIZE <= g.size.x) STORE_VECTOR(Vector, accum[p], OUT_ACCESS, target, step);
    else WW_UNROLLED(e, VEC_SIZE) if (left + e < g.size.x) target[e * step] = accum[p].at[e];
  }
  // `probe` is NaN if any result is, which a zero weight may have to hide.
  if (RUNTIME_ZEROS && probe != probe && has_runtime_zeros(weights)) {
#pragma unroll 1
    for (int cell = 0; cell < PLANES * VEC_SIZE; ++cell) {
      const int z = origin.z + cell / VEC_SIZE, column = left + cell % VEC_SIZE;
      if (z < g.size.z && column < g.size.x)
        out[OFFSET(g.target, z, y, column)] = naive_sum(x, weights, g, fill_value, z, y, column);
    }
  }
}
