// One step of a 2-D window of any size. A block stages its tile and the halo in shared memory, and
// each of its 32 x WARPS threads then accumulates a register tile of ROWS vectors from there.
//
// Only the staging knows the boundary condition and the alignment of the rows. All its loads are in
// flight at once, and the other blocks of the SM compute meanwhile.
#include "window.h"
#include "portable/vector_access.h"

#define LANES 32  // at least FX - 1, so that a row's halo takes one load
#define THREADS (LANES * WARPS)
#define WIDTH (LANES * VEC_SIZE)
#define HALO_X (RADIUS_VECTORS * VEC_SIZE)
#define LINES (WARPS * ROWS + FY - 1)
#define LINES_PER_WARP WW_CEIL_DIV(LINES, WARPS)
#define PITCH (LANES + 2 * RADIUS_VECTORS)  // in vectors
#define WEIGHTS_PITCH WW_CEIL_DIV(FX, VEC_SIZE)
#define LOADS_VECTORS (WHOLE_ROWS && X_ACCESS == ALIGNED)
#define STORES_VECTORS (WHOLE_ROWS && OUT_ACCESS == ALIGNED)
// Without vectors, a thread's cells lie a warp apart in global memory, so that accesses coalesce.
#define COLUMN(as_vector, lane, e) ((as_vector) ? (lane) * VEC_SIZE + (e) : (lane) + (e) * LANES)
#if IS_UNROLLED
#define EACH_LINE(line) WW_UNROLLED(line, ROWS + FY - 1)
#else
#define EACH_LINE(line) _Pragma("unroll 1") for (int line = 0; line < ROWS + FY - 1; ++line)
#endif

typedef VECTOR_TYPE(real_t) Vector;

// The tile's first column in that line.
WW_FUNCTION WW_LOCAL real_t *cells_of(WW_LOCAL real_t *tile, int line) { return tile + line * PITCH * VEC_SIZE + HALO_X; }

// Warps take the lines in turn. The tile has `width` columns inside the grid, and the right halo
// follows them. A thread with nothing to load repeats the load of another, because a condition would
// delay the loads behind it.
WW_FUNCTION void stage(WW_LOCAL real_t *tile, WW_GLOBAL const input_t *x, Grid g, real_t fill_value, Cell origin,
                       int width, int warp, int lane) {
  const bool has_ghosts = !(has_margin(origin.y, WARPS * ROWS, RADIUS_Y, g.size.y) & has_margin(origin.x, WIDTH, RADIUS_X, g.size.x));
  const int top = origin.y - RADIUS_Y + warp;
  const int halo = lane < RADIUS_X ? lane - RADIUS_X : width - RADIUS_X + WW_MIN(lane, FX - 2);
  ww_u32 rows[LINES_PER_WARP], halo_column = origin.x + halo;
  WW_UNROLLED(n, LINES_PER_WARP) rows[n] = top + (n < LINES / WARPS ? n * WARPS : WW_MIN(n * WARPS, LINES - 1 - warp));
  if (has_ghosts) {
    WW_UNROLLED(n, LINES_PER_WARP) rows[n] = branchless_boundary_index(rows[n], g.size.y);
    halo_column = branchless_boundary_index(halo_column, g.size.x);
  }

  const ww_i64 step = STEP(X_ACCESS, g.source.x);
  const int last = width - (LOADS_VECTORS ? VEC_SIZE : 1);
  WW_GLOBAL const input_t *sources[VEC_SIZE], *halo_source = x + halo_column * step;
  WW_UNROLLED(e, VEC_SIZE) sources[e] = x + (origin.x + WW_MIN(COLUMN(LOADS_VECTORS, lane, e), last)) * step;
  Vector bodies[LINES_PER_WARP];
  real_t halos[LINES_PER_WARP];
  WW_UNROLLED(n, LINES_PER_WARP) {
    const ww_i64 start = rows[n] * g.source.y;
    if (LOADS_VECTORS) bodies[n] = *(WW_GLOBAL const Vector *)(sources[0] + start);
    else WW_UNROLLED(e, VEC_SIZE) bodies[n].at[e] = sources[e][start];
    halos[n] = halo_source[start];
  }
  // Without a barrier, the compiler moves each load down to its conditional store, and they queue.
  ww_barrier();
  if (MODE == CONSTANT && has_ghosts) WW_UNROLLED(n, LINES_PER_WARP) {
    const bool is_ghost = is_outside(top + n * WARPS, g.size.y);
    WW_UNROLLED(e, VEC_SIZE) bodies[n].at[e] = is_ghost ? fill_value : bodies[n].at[e];
    halos[n] = is_ghost | is_outside(origin.x + halo, g.size.x) ? fill_value : halos[n];
  }

  if (!LOADS_VECTORS) {
    WW_UNROLLED(e, VEC_SIZE) if (COLUMN(0, lane, e) < width)
      WW_UNROLLED(n, LINES_PER_WARP) cells_of(tile, n * WARPS + warp)[COLUMN(0, lane, e)] = bodies[n].at[e];
  } else if (COLUMN(1, lane, 0) < width) {
    WW_UNROLLED(n, LINES_PER_WARP) ((WW_LOCAL Vector *)cells_of(tile, n * WARPS + warp))[lane] = bodies[n];
  }
  if (lane < FX - 1) WW_UNROLLED(n, LINES_PER_WARP) cells_of(tile, n * WARPS + warp)[halo] = halos[n];
}

// `corner` is the first vector that this thread's windows reach. Each line is read once, and added
// to every row of accumulators whose window covers it.
WW_FUNCTION void accumulate(Vector *accum, WW_LOCAL const Vector *corner, WW_LOCAL const Vector *weights) {
  WW_UNROLLED(r, ROWS) WW_UNROLLED(e, VEC_SIZE) accum[r].at[e] = 0;
  EACH_LINE(line) {
    Vector cells[2 * RADIUS_VECTORS + 1];
    WW_UNROLLED(v, 2 * RADIUS_VECTORS + 1) cells[v] = corner[line * PITCH + v];
    WW_UNROLLED(r, ROWS) if ((ww_u32)(line - r) < FY) WW_UNROLLED(v, WEIGHTS_PITCH) {
      const Vector some = weights[(line - r) * WEIGHTS_PITCH + v];
      WW_UNROLLED(w, VEC_SIZE) if (v * VEC_SIZE + w < FX && IS_TAP(TAP(0, line - r, v * VEC_SIZE + w)))
        WW_UNROLLED(e, VEC_SIZE) {
          const int at = HALO_X - RADIUS_X + v * VEC_SIZE + w + e;
          accum[r].at[e] = ww_fma(some.at[w], cells[at / VEC_SIZE].at[at % VEC_SIZE], accum[r].at[e]);
        }
    }
  }
}

WW_KERNEL_SHARING(THREADS, CTAS_PER_SM) void window_staged(WINDOW_PARAMETERS) {
  WW_SHARED real_t tile[LINES_PER_WARP * WARPS * PITCH * VEC_SIZE] WW_ALIGNED(16);
  WW_SHARED real_t shared_weights[FY * WEIGHTS_PITCH * VEC_SIZE] WW_ALIGNED(16);
  const Cell origin = tile_origin(g);
  OPEN_WINDOW;
  const int lane = (ww_u32)ww_thread() % LANES, warp = (ww_u32)ww_thread() / LANES;
  const int width = WW_MIN((int)g.size.x - origin.x, WIDTH), top = origin.y + warp * ROWS;

  real_t fetched[WW_CEIL_DIV(FY, WARPS)];  // stored after the tile, so that its loads do not wait
  WW_UNROLLED(n, WW_CEIL_DIV(FY, WARPS))
    fetched[n] = weights[TAP(0, WW_MIN(n * WARPS + warp, FY - 1), WW_MIN(lane, FX - 1))];
  stage(tile, x, g, fill_value, origin, width, warp, lane);
  WW_UNROLLED(n, WW_CEIL_DIV(FY, WARPS)) if (n * WARPS + warp < FY && lane < WEIGHTS_PITCH * VEC_SIZE)
    shared_weights[(n * WARPS + warp) * WEIGHTS_PITCH * VEC_SIZE + lane] = fetched[n];
  ww_barrier();

  Vector accum[ROWS];
  WW_LOCAL Vector *corner = (WW_LOCAL Vector *)tile + warp * ROWS * PITCH + lane;
  accumulate(accum, corner, (WW_LOCAL const Vector *)shared_weights);
  if (MODE == FIXED && !(has_margin(top, ROWS, RADIUS_Y, g.size.y) & has_margin(origin.x, WIDTH, RADIUS_X, g.size.x)))
    WW_UNROLLED(r, ROWS) WW_UNROLLED(e, VEC_SIZE) if (is_fixed(g, 0, top + r, origin.x + COLUMN(1, lane, e)))
      accum[r].at[e] = cells_of(tile, warp * ROWS + r + RADIUS_Y)[COLUMN(1, lane, e)];
  if (!STORES_VECTORS) {
    ww_barrier();
    WW_UNROLLED(r, ROWS) corner[r * PITCH + RADIUS_VECTORS] = accum[r];
    ww_barrier();
    WW_UNROLLED(r, ROWS) WW_UNROLLED(e, VEC_SIZE) accum[r].at[e] = cells_of(tile, warp * ROWS + r)[COLUMN(0, lane, e)];
  }

  const ww_i64 step = STEP(OUT_ACCESS, g.target.x);
  const int height = (int)g.size.y - top;
  WW_GLOBAL real_t *target = out + top * g.target.y + (origin.x + COLUMN(STORES_VECTORS, lane, 0)) * step;
  real_t probe = 0;  // NaN if any result is, which a zero weight may have to hide
  WW_UNROLLED(r, ROWS) WW_UNROLLED(e, VEC_SIZE)
    if ((r < height) & (COLUMN(STORES_VECTORS, lane, STORES_VECTORS ? 0 : e) < width)) {
      if (!STORES_VECTORS) target[r * g.target.y + e * LANES * step] = accum[r].at[e];
      else if (e == 0) store_aligned((WW_GLOBAL Vector *)(target + r * g.target.y), accum[r]);
      probe += accum[r].at[e];
    }
  if (RUNTIME_ZEROS && probe != probe && has_runtime_zeros(weights)) {
#pragma unroll 1
    for (int cell = 0; cell < WW_MIN(ROWS, height) * VEC_SIZE; ++cell) {
      const int y = top + cell / VEC_SIZE, column = origin.x + COLUMN(STORES_VECTORS, lane, cell % VEC_SIZE);
      if (column < g.size.x) out[OFFSET(g.target, 0, y, column)] = naive_sum(x, weights, g, fill_value, 0, y, column);
    }
  }
}
