// Register tiles. A block marches along z, and each thread has ROWS packets of every plane.
//
// A plane passes through shared memory only so that neighbours see it, and is added at once to the
// FZ sums in registers that it belongs to. The oldest of those is then complete. With more LEVELS,
// that is a plane of the next step, and goes the same way without touching global memory. Each
// level spoils one more rim of the tile, so tiles overlap.
#include "window.h"
#include "portable/vector_access.h"

#define THREADS (ACROSS * DOWN)
#define AHEAD_Z (FZ - 1 - BACK_Z)
#define RIM_X (WW_CEIL_DIV(LEVELS * BACK_X, VEC_SIZE) * VEC_SIZE)
#define RIM_Y (LEVELS * BACK_Y)
#define SIDE WW_CEIL_DIV(BACK_X, VEC_SIZE)  // the packets that a window reaches on each side
#define PITCH (ACROSS + 2 * SIDE)
#define PLANE_VECTORS ((DOWN * ROWS + 2 * BACK_Y) * PITCH)
#define EACH_CELL(r, e) WW_UNROLLED(r, ROWS) WW_UNROLLED(e, VEC_SIZE)

typedef VECTOR_TYPE(real_t) Vector;
typedef struct { Vector rows[ROWS]; } Plane;  // a thread's part of it

#if WEIGHTS_ARE_SHARED
#define HELD WW_LOCAL
#else
#define HELD
#endif

// Where a thread's cells come from, in any plane. With WHOLE_ROWS, a row ends with a whole packet.
typedef struct { ww_i64 starts[ROWS]; bool has_row[ROWS], is_whole; int columns[VEC_SIZE]; } Origin;
#define NEVER_SPLIT (WHOLE_ROWS && X_ACCESS == ALIGNED && (MODE == FIXED || MODE == CONSTANT || MODE == WRAP))

WW_FUNCTION void fetch(Plane *plane, WW_GLOBAL const input_t *x, Grid g, Origin from, int z, real_t beyond) {
  z = mapped(z, g.size.z);
  x += z * g.source.z;
  WW_UNROLLED(r, ROWS) {
    const bool exists = z >= 0 && from.has_row[r];
    WW_UNROLLED(e, VEC_SIZE) plane->rows[r].at[e] = beyond;
    if (exists && from.is_whole) plane->rows[r] = *(WW_GLOBAL const Vector *)(x + from.starts[r]);
    else if (exists && !NEVER_SPLIT) WW_UNROLLED(e, VEC_SIZE) if (from.columns[e] >= 0)
      plane->rows[r].at[e] = x[from.starts[r] + from.columns[e] * STEP(X_ACCESS, g.source.x)];
  }
}

// sums[j] has the window's first j + 1 planes. `seen` points at this thread's first packet.
WW_FUNCTION void add_plane(Plane *sums, const Plane *own, WW_LOCAL const Vector *seen, HELD const real_t *weights) {
  WW_UNROLLED(back, FZ) EACH_CELL(r, e) {
    const int j = FZ - 1 - back;
    sums[j].rows[r].at[e] = j ? sums[WW_MAX(j - 1, 0)].rows[r].at[e] : 0;
  }
  WW_UNROLLED(line, ROWS + FY - 1) {
    const int row = line - BACK_Y;
    Vector near[2 * SIDE + 1];
    WW_UNROLLED(p, 2 * SIDE + 1) {
      if (p == SIDE && row >= 0 && row < ROWS) near[p] = own->rows[WW_MIN(WW_MAX(row, 0), ROWS - 1)];
      else near[p] = seen[row * PITCH + p - SIDE];
    }
    WW_UNROLLED(r, ROWS) if (line - r >= 0 && line - r < FY)
      WW_UNROLLED(j, FZ) WW_UNROLLED(k, FX) if (IS_TAP(TAP(j, line - r, k)))
        WW_UNROLLED(e, VEC_SIZE) {
          const int at = SIDE * VEC_SIZE + e + k - BACK_X;
          sums[j].rows[r].at[e] =
              ww_fma(weights[TAP(j, line - r, k)], near[at / VEC_SIZE].at[at % VEC_SIZE], sums[j].rows[r].at[e]);
        }
  }
}

WW_KERNEL(THREADS) void window_march(WINDOW_PARAMETERS) {
  WW_SHARED Vector planes[2 * PLANE_VECTORS];  // in turns, so that one barrier is enough
  OPEN_WINDOW;
#if WEIGHTS_ARE_SHARED
  WW_SHARED real_t held[TAPS] WW_ALIGNED(16);
  for (int tap = ww_thread(); tap < TAPS; tap += THREADS) held[tap] = weights[tap];
#else
  real_t held[TAPS];
  WW_UNROLLED(tap, TAPS) held[tap] = IS_TAP(tap) ? weights[tap] : 0;
#endif
  const bool may_need_repair = has_hidden_zeros(weights);

  const Cell corner = corner_of_block(g);
  const int across = (ww_u32)ww_thread() % ACROSS, down = (ww_u32)ww_thread() / ACROSS;
  const int left = corner.x - RIM_X + across * VEC_SIZE, top = corner.y - RIM_Y + down * ROWS;
  const int end_x = (int)WW_MIN(corner.x + g.span.x, g.size.x), end_y = (int)WW_MIN(corner.y + g.span.y, g.size.y);
  const int end_z = (int)WW_MIN(corner.z + g.span.z, g.size.z);
  Origin from;
  WW_UNROLLED(e, VEC_SIZE) from.columns[e] = mapped(left + e, g.size.x);
  from.is_whole = X_ACCESS == ALIGNED && from.columns[0] % VEC_SIZE == 0;
  WW_UNROLLED(e, VEC_SIZE) from.is_whole &= from.columns[e] == from.columns[0] + e;
  WW_UNROLLED(r, ROWS) {
    const int row = top + r < end_y + RIM_Y && left < end_x + RIM_X ? mapped(top + r, g.size.y) : -1;
    from.has_row[r] = row >= 0, from.starts[r] = row * g.source.y + (from.is_whole ? from.columns[0] : 0);
  }
  // The cells that no step changes: the shell of a fixed grid, or the zeros round another.
  ww_u32 frozen = 0;
  EACH_CELL(r, e) {
    const bool is_outside = !from.has_row[r] || from.columns[e] < 0;
    frozen |= (ww_u32)(MODE == FIXED ? is_fixed(g, BACK_Z, top + r, left + e) : is_outside) << (r * VEC_SIZE + e);
  }

  out += OFFSET(g.target, 0, top, left);
  Plane coming[DEPTH], sums[LEVELS][FZ], centres[LEVELS][AHEAD_Z + 1];
  const int first_z = corner.z - LEVELS * BACK_Z, last_z = end_z - 1 + LEVELS * AHEAD_Z;
  WW_UNROLLED(d, DEPTH) fetch(&coming[d], x, g, from, first_z + d, beyond);
  WW_UNROLLED(level, LEVELS) EACH_CELL(r, e) {
    WW_UNROLLED(j, FZ) sums[level][j].rows[r].at[e] = 0;
    WW_UNROLLED(j, AHEAD_Z + 1) centres[level][j].rows[r].at[e] = 0;
  }
  int place = (BACK_Y + down * ROWS) * PITCH + SIDE + across, to_other = PLANE_VECTORS;
#pragma unroll 1
  for (int group_z = first_z; group_z <= last_z; group_z += DEPTH) WW_UNROLLED(d, DEPTH) {
    int z = group_z + d;
    Plane plane = coming[d];
    if (z + DEPTH <= last_z) fetch(&coming[d], x, g, from, z + DEPTH, beyond);
    WW_UNROLLED(level, LEVELS) {
      WW_UNROLLED(r, ROWS) planes[place + r * PITCH] = plane.rows[r];
      ww_barrier();
      add_plane(sums[level], &plane, planes + place, held);
      place += to_other, to_other = -to_other, z -= AHEAD_Z;
      WW_UNROLLED(j, AHEAD_Z) centres[level][j] = centres[level][j + 1];
      centres[level][AHEAD_Z] = plane;
      plane = sums[level][FZ - 1];
      if (MODE == FIXED || (MODE == CONSTANT && level < LEVELS - 1)) {
        const ww_u32 kept = is_near_edge(z, MODE == FIXED ? BACK_Z : 0, g.size.z) ? ~0u : frozen;
        if (kept) EACH_CELL(r, e) if (kept >> (r * VEC_SIZE + e) & 1)
          plane.rows[r].at[e] = MODE == FIXED ? centres[level][0].rows[r].at[e] : beyond;
      }
    }

    if (z < corner.z || z >= end_z) continue;
    WW_UNROLLED(r, ROWS) if (left >= corner.x && left < end_x && top + r >= corner.y && top + r < end_y) {
      WW_GLOBAL real_t *target = out + z * g.target.z + r * g.target.y;
      const ww_i64 step = STEP(OUT_ACCESS, g.target.x);
      if (WHOLE_ROWS || left + VEC_SIZE <= end_x) STORE_VECTOR(Vector, plane.rows[r], OUT_ACCESS, target, step);
      else WW_UNROLLED(e, VEC_SIZE) if (left + e < end_x) target[e * step] = plane.rows[r].at[e];
      real_t probe = 0;
      WW_UNROLLED(e, VEC_SIZE) probe += plane.rows[r].at[e];
      if (HIDDEN_ZEROS && may_need_repair && probe != probe) {
#pragma unroll 1
        for (int e = 0; e < VEC_SIZE && left + e < end_x; ++e)
          target[e * step] = plain_sum(x, weights, g, beyond, z, top + r, left + e);
      }
    }
  }
}
