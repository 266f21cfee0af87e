// One step of a small window, straight from global memory. A thread has a packet in each of PLANES
// planes, and the caches bring it its neighbours.
//
// With no rims and no barriers, blocks are short and go through memory in order, which DRAM serves
// faster than the long columns of march.cl.
#include "window.h"
#include "portable/vector_access.h"

#define COLUMNS (VEC_SIZE + FX - 1)
#define IS_WHOLE (WHOLE_ROWS && X_ACCESS == ALIGNED)

typedef VECTOR_TYPE(real_t) Vector;

// As `mapped`, for a grid longer than the window's reach, and with no branch to hold up the loads.
// What lies outside a CONSTANT grid is loaded from inside, and then replaced.
WW_FUNCTION ww_u32 folded(int at, int size) {
  const int edge = MODE == REFLECT, past = at - size;
  if (MODE == WRAP) at = at < 0 ? at + size : past < 0 ? at : past;
  if (MODE == REFLECT || MODE == MIRROR) at = at < 0 ? -at - edge : past < 0 ? at : size - 2 + edge - past;
  return WW_MIN(WW_MAX(at, 0), size - 1);
}

// Unless it is told of the room, the compiler saves registers by putting loads off.
WW_KERNEL_SHARING(ACROSS * DOWN, 768 / (ACROSS * DOWN)) void window_direct(WINDOW_PARAMETERS) {
  OPEN_WINDOW;
  const Cell corner = corner_of_block(g);
  const int left = corner.x + (ww_u32)ww_thread() % ACROSS * VEC_SIZE, y = corner.y + (ww_u32)ww_thread() / ACROSS;
  if (left >= g.size.x || y >= g.size.y) return;
  ww_u32 columns[COLUMNS], rows[FY];
  WW_UNROLLED(c, COLUMNS) columns[c] = folded(left + c - BACK_X, g.size.x);
  WW_UNROLLED(i, FY) rows[i] = folded(y + i - BACK_Y, g.size.y);

  Vector sums[PLANES], centres[PLANES];
  WW_UNROLLED(p, PLANES) WW_UNROLLED(e, VEC_SIZE) sums[p].at[e] = 0;
  WW_UNROLLED(level, PLANES + FZ - 1) WW_UNROLLED(i, FY) {
    const int z = corner.z + level - BACK_Z;
    const bool is_outside = is_near_edge(z, 0, g.size.z) | is_near_edge(y + i - BACK_Y, 0, g.size.y);
    WW_GLOBAL const input_t *line = x + OFFSET(g.source, folded(z, g.size.z), rows[i], 0);
    Vector own;
    if (IS_WHOLE) own = *(WW_GLOBAL const Vector *)(line + left);
    real_t near[COLUMNS];
    WW_UNROLLED(c, COLUMNS) {
      const int e = c - BACK_X;
      if (IS_WHOLE && e >= 0 && e < VEC_SIZE) near[c] = own.at[WW_MIN(WW_MAX(e, 0), VEC_SIZE - 1)];
      else near[c] = line[columns[c] * STEP(X_ACCESS, g.source.x)];
      if (MODE == CONSTANT && (is_outside || is_near_edge(left + e, 0, g.size.x))) near[c] = beyond;
    }
    WW_UNROLLED(p, PLANES) if (level - p >= 0 && level - p < FZ) WW_UNROLLED(e, VEC_SIZE) {
      if (level - p == BACK_Z && i == BACK_Y) centres[p].at[e] = near[BACK_X + e];
      WW_UNROLLED(k, FX) if (IS_TAP(TAP(level - p, i, k)))
        sums[p].at[e] = ww_fma(weights[TAP(level - p, i, k)], near[e + k], sums[p].at[e]);
    }
  }

  const ww_i64 step = STEP(OUT_ACCESS, g.target.x);
  real_t probe = 0;
  WW_UNROLLED(p, PLANES) {
    WW_GLOBAL real_t *target = out + OFFSET(g.target, corner.z + p, y, 0) + left * step;
    WW_UNROLLED(e, VEC_SIZE) {
      if (is_fixed(g, corner.z + p, y, left + e)) sums[p].at[e] = centres[p].at[e];
      probe += sums[p].at[e];
    }
    if (corner.z + p >= g.size.z) continue;
    if (WHOLE_ROWS || left + VEC_SIZE <= g.size.x) STORE_VECTOR(Vector, sums[p], OUT_ACCESS, target, step);
    else WW_UNROLLED(e, VEC_SIZE) if (left + e < g.size.x) target[e * step] = sums[p].at[e];
  }
  if (HIDDEN_ZEROS && probe != probe && has_hidden_zeros(weights)) {
#pragma unroll 1
    for (int cell = 0; cell < PLANES * VEC_SIZE; ++cell) {
      const int z = corner.z + cell / VEC_SIZE, column = left + cell % VEC_SIZE;
      if (z < g.size.z && column < g.size.x)
        out[OFFSET(g.target, z, y, column)] = plain_sum(x, weights, g, beyond, z, y, column);
    }
  }
}
