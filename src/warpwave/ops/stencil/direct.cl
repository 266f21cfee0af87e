// One step of a small window, read straight from global memory. A thread computes one vector of
// cells in each of PLANES planes, and relies on the caches for its neighbours.
//
// With no halo exchange and no barriers, blocks are short and go through memory in order, which
// DRAM serves faster than the long columns of march.cl. A warp whose windows all lie inside the
// grid runs a copy of the code without the boundary condition, which is the same in every mode.
#include "window.h"
#include "portable/vector_access.h"

#define COLUMNS (VEC_SIZE + FX - 1)
#define HALO_X (RADIUS_VECTORS * VEC_SIZE)
#define IS_WHOLE (WHOLE_ROWS && X_ACCESS == ALIGNED)
// The threads of a row that take one path together: a warp, or on AMD a wave.
#ifdef __HIP__
#define LANES WW_MIN(THREADS_X, 64)
#else
#define LANES 32
#endif

typedef VECTOR_TYPE(real_t) Vector;

// The COLUMNS cells of one row that the windows of the vector at `own` cover.
WW_FUNCTION void load_interior(real_t *cells, WW_GLOBAL const input_t *own, ww_i64 stride) {
  if (X_ACCESS == ALIGNED) {
    Vector vectors[2 * RADIUS_VECTORS + 1];
    WW_UNROLLED(v, 2 * RADIUS_VECTORS + 1) vectors[v] = ((WW_GLOBAL const Vector *)own)[v - RADIUS_VECTORS];
    WW_UNROLLED(c, COLUMNS) cells[c] = vectors[(HALO_X - RADIUS_X + c) / VEC_SIZE].at[(HALO_X - RADIUS_X + c) % VEC_SIZE];
  } else {
    WW_UNROLLED(c, COLUMNS) cells[c] = own[(c - RADIUS_X) * STEP(X_ACCESS, stride)];
  }
}

// The same for the vector at `at`, whose row or neighbours may be outside the grid.
WW_FUNCTION void load_near_edge(real_t *cells, WW_GLOBAL const input_t *x, Grid g, real_t fill_value, Cell at) {
  WW_GLOBAL const input_t *line =
      x + OFFSET(g.source, branchless_boundary_index(at.z, g.size.z), branchless_boundary_index(at.y, g.size.y), 0);
  Vector own;
  if (IS_WHOLE) own = *(WW_GLOBAL const Vector *)(line + at.x);
  WW_UNROLLED(c, COLUMNS) {
    const int e = c - RADIUS_X;
    const bool is_own = IS_WHOLE && e >= 0 && e < VEC_SIZE;
    if (is_own) cells[c] = own.at[WW_MIN(WW_MAX(e, 0), VEC_SIZE - 1)];
    else cells[c] = line[branchless_boundary_index(at.x + e, g.size.x) * STEP(X_ACCESS, g.source.x)];
    // `|` and not `||`, from which the compiler makes a branch around each load.
    const bool is_ghost = is_outside(at.z, g.size.z) | is_outside(at.y, g.size.y) | (!is_own & is_outside(at.x + e, g.size.x));
    if (MODE == CONSTANT) cells[c] = is_ghost ? fill_value : cells[c];
  }
}

// Stores the results of the thread whose first cell is `first`. Their sum is NaN if any of them is.
WW_FUNCTION real_t compute(WW_GLOBAL const input_t *x, WW_GLOBAL const weight_t *weights, WW_GLOBAL real_t *out,
                           Grid g, real_t fill_value, Cell first, const bool is_interior) {
  Vector accum[PLANES], centres[PLANES];
  WW_UNROLLED(p, PLANES) WW_UNROLLED(e, VEC_SIZE) accum[p].at[e] = 0;
  WW_GLOBAL const input_t *corner =
      x + OFFSET(g.source, first.z - RADIUS_Z, first.y - RADIUS_Y, 0) + first.x * STEP(X_ACCESS, g.source.x);
  WW_UNROLLED(plane, PLANES + FZ - 1) WW_UNROLLED(i, FY) {
    const Cell at = {first.z + plane - RADIUS_Z, first.y + i - RADIUS_Y, first.x};
    real_t cells[COLUMNS];
    if (is_interior) load_interior(cells, corner + OFFSET(g.source, plane, i, 0), g.source.x);
    else load_near_edge(cells, x, g, fill_value, at);
    WW_UNROLLED(p, PLANES) if (plane - p >= 0 && plane - p < FZ) WW_UNROLLED(e, VEC_SIZE) {
      if (plane - p == RADIUS_Z && i == RADIUS_Y) centres[p].at[e] = cells[RADIUS_X + e];
      WW_UNROLLED(k, FX) if (IS_TAP(TAP(plane - p, i, k)))
        accum[p].at[e] = ww_fma(weights[TAP(plane - p, i, k)], cells[e + k], accum[p].at[e]);
    }
  }

  const ww_i64 step = STEP(OUT_ACCESS, g.target.x);
  out += OFFSET(g.target, first.z, first.y, 0) + first.x * step;
  real_t probe = 0;
  WW_UNROLLED(p, PLANES) {
    WW_GLOBAL real_t *target = out + p * g.target.z;
    WW_UNROLLED(e, VEC_SIZE) {
      if (!is_interior && is_fixed(g, first.z + p, first.y, first.x + e)) accum[p].at[e] = centres[p].at[e];
      probe += accum[p].at[e];
    }
    if (!is_interior && is_outside(first.z + p, g.size.z)) continue;
    if (is_interior || WHOLE_ROWS || first.x + VEC_SIZE <= g.size.x) STORE_VECTOR(Vector, accum[p], OUT_ACCESS, target, step);
    else WW_UNROLLED(e, VEC_SIZE) if (first.x + e < g.size.x) target[e * step] = accum[p].at[e];
  }
  return probe;
}

// Without these launch bounds, the compiler saves registers by delaying loads.
WW_KERNEL_SHARING(THREADS_X * THREADS_Y, CTAS_PER_SM) void window_direct(WINDOW_PARAMETERS) {
  OPEN_WINDOW;
  const Cell origin = tile_origin(g);
  const int thread_x = (ww_u32)ww_thread() % THREADS_X, thread_y = (ww_u32)ww_thread() / THREADS_X;
  const Cell first = {origin.z, origin.y + thread_y, origin.x + thread_x * VEC_SIZE};
  if (first.x >= g.size.x || first.y >= g.size.y) return;
  const int warp_x = origin.x + (thread_x & -LANES) * VEC_SIZE;
  const bool is_interior = has_margin(first.z, PLANES, RADIUS_Z, g.size.z) & has_margin(first.y, 1, RADIUS_Y, g.size.y) &
                           has_margin(warp_x, LANES * VEC_SIZE, HALO_X, g.size.x);
  const real_t probe = is_interior ? compute(x, weights, out, g, fill_value, first, true)
                                   : compute(x, weights, out, g, fill_value, first, false);
  // A zero weight may have to hide a NaN.
  if (RUNTIME_ZEROS && probe != probe && has_runtime_zeros(weights)) {
#pragma unroll 1
    for (int cell = 0; cell < PLANES * VEC_SIZE; ++cell) {
      const int z = first.z + cell / VEC_SIZE, column = first.x + cell % VEC_SIZE;
      if (z < g.size.z && column < g.size.x)
        out[OFFSET(g.target, z, first.y, column)] = naive_sum(x, weights, g, fill_value, z, first.y, column);
    }
  }
}
