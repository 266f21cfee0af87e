// Correlation with register tiles and temporal blocking, the top rung. A block marches along z, and
// each thread has ROWS vectors of every plane.
//
// A plane passes through shared memory only so that neighbouring threads can read it, and is added
// at once to the FZ planes of accumulators that it contributes to. The oldest of those is then
// complete. With several TIME_STEPS, that plane is the input of the next step, and never touches
// global memory. Each step invalidates one more radius of halo, so tiles overlap.
#include "window.h"
#include "portable/vector_access.h"

#define THREADS (THREADS_X * THREADS_Y)
#define FORWARD_Z (FZ - 1 - RADIUS_Z)
#define HALO_X (WW_CEIL_DIV(TIME_STEPS * RADIUS_X, VEC_SIZE) * VEC_SIZE)
#define HALO_Y (TIME_STEPS * RADIUS_Y)
#define PITCH (THREADS_X + 2 * RADIUS_VECTORS)
#define PLANE_VECTORS ((THREADS_Y * ROWS + 2 * RADIUS_Y) * PITCH)
#define EACH_CELL(r, e) WW_UNROLLED(r, ROWS) WW_UNROLLED(e, VEC_SIZE)

typedef VECTOR_TYPE(real_t) Vector;
typedef struct { Vector rows[ROWS]; } Plane;  // a thread's part of it

#if WEIGHTS_ARE_SHARED
#define CACHED_SPACE WW_LOCAL
#else
#define CACHED_SPACE
#endif

// Where a thread's cells come from, in any plane. With WHOLE_ROWS, a row ends with a whole vector.
typedef struct { ww_i64 starts[ROWS]; bool has_row[ROWS], is_whole; int columns[VEC_SIZE]; } SourceMap;
#define ALWAYS_VECTORISED (WHOLE_ROWS && X_ACCESS == ALIGNED && (MODE == FIXED || MODE == CONSTANT || MODE == WRAP))

WW_FUNCTION void fetch(Plane *plane, WW_GLOBAL const input_t *x, Grid g, SourceMap from, int z, real_t fill_value) {
  z = boundary_index(z, g.size.z);
  x += z * g.source.z;
  WW_UNROLLED(r, ROWS) {
    const bool exists = z >= 0 && from.has_row[r];
    WW_UNROLLED(e, VEC_SIZE) plane->rows[r].at[e] = fill_value;
    if (exists && from.is_whole) plane->rows[r] = *(WW_GLOBAL const Vector *)(x + from.starts[r]);
    else if (exists && !ALWAYS_VECTORISED) WW_UNROLLED(e, VEC_SIZE) if (from.columns[e] >= 0)
      plane->rows[r].at[e] = x[from.starts[r] + from.columns[e] * STEP(X_ACCESS, g.source.x)];
  }
}

// accum[j] holds the sum over the window's first j + 1 planes. `shared_plane` points at this
// thread's first vector.
WW_FUNCTION void add_plane(Plane *accum, const Plane *own, WW_LOCAL const Vector *shared_plane,
                           CACHED_SPACE const real_t *weights) {
  WW_UNROLLED(back, FZ) EACH_CELL(r, e) {
    const int j = FZ - 1 - back;
    accum[j].rows[r].at[e] = j ? accum[WW_MAX(j - 1, 0)].rows[r].at[e] : 0;
  }
  WW_UNROLLED(line, ROWS + FY - 1) {
    const int row = line - RADIUS_Y;
    Vector neighbours[2 * RADIUS_VECTORS + 1];
    WW_UNROLLED(p, 2 * RADIUS_VECTORS + 1) {
      if (p == RADIUS_VECTORS && row >= 0 && row < ROWS) neighbours[p] = own->rows[WW_MIN(WW_MAX(row, 0), ROWS - 1)];
      else neighbours[p] = shared_plane[row * PITCH + p - RADIUS_VECTORS];
    }
    WW_UNROLLED(r, ROWS) if (line - r >= 0 && line - r < FY)
      WW_UNROLLED(j, FZ) WW_UNROLLED(k, FX) if (IS_TAP(TAP(j, line - r, k)))
        WW_UNROLLED(e, VEC_SIZE) {
          const int at = RADIUS_VECTORS * VEC_SIZE + e + k - RADIUS_X;
          accum[j].rows[r].at[e] = ww_fma(
              weights[TAP(j, line - r, k)], neighbours[at / VEC_SIZE].at[at % VEC_SIZE], accum[j].rows[r].at[e]);
        }
  }
}

WW_KERNEL(THREADS) void window_march(WINDOW_PARAMETERS) {
  WW_SHARED Vector planes[2 * PLANE_VECTORS];  // double-buffered, so one barrier is enough
  OPEN_WINDOW;
#if WEIGHTS_ARE_SHARED
  WW_SHARED real_t cached_weights[TAPS] WW_ALIGNED(16);
  for (int tap = ww_thread(); tap < TAPS; tap += THREADS) cached_weights[tap] = weights[tap];
#else
  real_t cached_weights[TAPS];
  WW_UNROLLED(tap, TAPS) cached_weights[tap] = IS_TAP(tap) ? weights[tap] : 0;
#endif
  const bool may_need_repair = has_runtime_zeros(weights);

  const Cell origin = tile_origin(g);
  const int thread_x = (ww_u32)ww_thread() % THREADS_X, thread_y = (ww_u32)ww_thread() / THREADS_X;
  const int left = origin.x - HALO_X + thread_x * VEC_SIZE, top = origin.y - HALO_Y + thread_y * ROWS;
  const int end_x = (int)WW_MIN(origin.x + g.tile.x, g.size.x), end_y = (int)WW_MIN(origin.y + g.tile.y, g.size.y);
  const int end_z = (int)WW_MIN(origin.z + g.tile.z, g.size.z);
  SourceMap from;
  // A thread past the halo loads nothing, and need not fold its way back into a narrow grid.
  WW_UNROLLED(e, VEC_SIZE) from.columns[e] = boundary_index(WW_MIN(left, end_x + HALO_X) + e, g.size.x);
  from.is_whole = X_ACCESS == ALIGNED && from.columns[0] % VEC_SIZE == 0;
  WW_UNROLLED(e, VEC_SIZE) from.is_whole &= from.columns[e] == from.columns[0] + e;
  WW_UNROLLED(r, ROWS) {
    const int row = top + r < end_y + HALO_Y && left < end_x + HALO_X ? boundary_index(top + r, g.size.y) : -1;
    from.has_row[r] = row >= 0, from.starts[r] = row * g.source.y + (from.is_whole ? from.columns[0] : 0);
  }
  // A bit for each cell that no step changes: the shell of a FIXED grid, or a constant ghost cell.
  ww_u32 frozen = 0;
  EACH_CELL(r, e) {
    const bool is_ghost = !from.has_row[r] || from.columns[e] < 0;
    frozen |= (ww_u32)(MODE == FIXED ? is_fixed(g, RADIUS_Z, top + r, left + e) : is_ghost) << (r * VEC_SIZE + e);
  }

  out += OFFSET(g.target, 0, top, left);
  Plane prefetched[PREFETCH], accum[TIME_STEPS][FZ], centres[TIME_STEPS][FORWARD_Z + 1];
  const int first_z = origin.z - TIME_STEPS * RADIUS_Z, last_z = end_z - 1 + TIME_STEPS * FORWARD_Z;
  WW_UNROLLED(d, PREFETCH) fetch(&prefetched[d], x, g, from, first_z + d, fill_value);
  WW_UNROLLED(time_step, TIME_STEPS) EACH_CELL(r, e) {
    WW_UNROLLED(j, FZ) accum[time_step][j].rows[r].at[e] = 0;
    WW_UNROLLED(j, FORWARD_Z + 1) centres[time_step][j].rows[r].at[e] = 0;
  }
  int shared_index = (RADIUS_Y + thread_y * ROWS) * PITCH + RADIUS_VECTORS + thread_x, to_other = PLANE_VECTORS;
#pragma unroll 1
  for (int group_z = first_z; group_z <= last_z; group_z += PREFETCH) WW_UNROLLED(d, PREFETCH) {
    int z = group_z + d;
    Plane plane = prefetched[d];
    if (z + PREFETCH <= last_z) fetch(&prefetched[d], x, g, from, z + PREFETCH, fill_value);
    WW_UNROLLED(time_step, TIME_STEPS) {
      WW_UNROLLED(r, ROWS) planes[shared_index + r * PITCH] = plane.rows[r];
      ww_barrier();
      add_plane(accum[time_step], &plane, planes + shared_index, cached_weights);
      shared_index += to_other, to_other = -to_other, z -= FORWARD_Z;
      WW_UNROLLED(j, FORWARD_Z) centres[time_step][j] = centres[time_step][j + 1];
      centres[time_step][FORWARD_Z] = plane;
      plane = accum[time_step][FZ - 1];
      if (MODE == FIXED || (MODE == CONSTANT && time_step < TIME_STEPS - 1)) {
        const ww_u32 kept = is_near_edge(z, MODE == FIXED ? RADIUS_Z : 0, g.size.z) ? ~0u : frozen;
        if (kept) EACH_CELL(r, e) if (kept >> (r * VEC_SIZE + e) & 1)
          plane.rows[r].at[e] = MODE == FIXED ? centres[time_step][0].rows[r].at[e] : fill_value;
      }
    }

    if (z < origin.z || z >= end_z) continue;
    WW_UNROLLED(r, ROWS) if (left >= origin.x && left < end_x && top + r >= origin.y && top + r < end_y) {
      WW_GLOBAL real_t *target = out + z * g.target.z + r * g.target.y;
      const ww_i64 step = STEP(OUT_ACCESS, g.target.x);
      if (WHOLE_ROWS || left + VEC_SIZE <= end_x) STORE_VECTOR(Vector, plane.rows[r], OUT_ACCESS, target, step);
      else WW_UNROLLED(e, VEC_SIZE) if (left + e < end_x) target[e * step] = plane.rows[r].at[e];
      real_t probe = 0;
      WW_UNROLLED(e, VEC_SIZE) probe += plane.rows[r].at[e];
      if (RUNTIME_ZEROS && may_need_repair && probe != probe) {
#pragma unroll 1
        for (int e = 0; e < VEC_SIZE && left + e < end_x; ++e)
          target[e * step] = naive_sum(x, weights, g, fill_value, z, top + r, left + e);
      }
    }
  }
}
