// The transpose's other three rungs. A block moves one tile through shared memory, so that both the
// loads from `x` and the stores to `out` coalesce.
//
// `x` is contiguous along `axis_x`, and `out` along `axis_y`. PAD = 1 removes the bank conflicts
// among the lanes that write a column of the tile. With VEC_SIZE > 1, a thread transposes a square
// of that side in its registers, and every access moves a whole vector.
#include "portable/axes.h"
#include "portable/vector_access.h"
#include "words.h"

typedef VECTOR_TYPE(word_t) Vector;
typedef struct { Axes outer; Axis axis_x, axis_y; ww_i64 tiles_x, tiles_y; } Shape;

// The tile's sides in vectors.
#define VECTORS_X (TILE_WIDTH / VEC_SIZE)
#define VECTORS_Y (TILE_HEIGHT / VEC_SIZE)
#define SQUARE_PASSES WW_CEIL_DIV(VECTORS_X * VECTORS_Y, THREADS)

#if THREADS == 1
#define EACH(index, count) for (int index = 0; index < (count); ++index)
#else
#define EACH WW_UNROLLED
#endif

// Neighbouring threads have neighbouring squares, and get neighbouring rows of the tile.
WW_FUNCTION int shared_index(ww_u32 tile_x, int tile_y) {
  return (tile_x % VEC_SIZE * VECTORS_X + tile_x / VEC_SIZE) * (VECTORS_Y + PAD) + tile_y;
}

WW_KERNEL(THREADS) void transpose_tiled(WW_ARRAY(const word_t, x), WW_ARRAY(word_t, out), Shape s) {
  WW_SHARED Vector tile[TILE_WIDTH * (VECTORS_Y + PAD)];
  WW_OPEN(x);
  WW_OPEN(out);
  // Consecutive blocks write along the rows of `out`, since scattered stores cost more than
  // scattered loads.
  ww_i64 index = ww_block();
  const ww_i64 top = split_off(&index, s.tiles_y) * TILE_HEIGHT;
  const ww_i64 left = split_off(&index, s.tiles_x) * TILE_WIDTH;
  const Offsets plane = locate(s.outer, index);
  x += plane.source + top * s.axis_y.source + left * s.axis_x.source;
  out += plane.target + top * s.axis_y.target + left * s.axis_x.target;
  const int height = (int)WW_MIN(s.axis_y.size - top, TILE_HEIGHT);
  const int width = (int)WW_MIN(s.axis_x.size - left, TILE_WIDTH);
  const ww_i64 x_step = STEP(X_ACCESS, s.axis_x.source), out_step = STEP(OUT_ACCESS, s.axis_y.target);
  pdl_wait();
  pdl_launch_dependents();

  EACH(pass, SQUARE_PASSES) {
    const ww_u32 square = pass * THREADS + ww_thread();
    // Past an edge, a thread reloads the last square, so that no branch delays a load.
    const int tile_x = square % VECTORS_X * VEC_SIZE, tile_y = square / VECTORS_X;
    WW_GLOBAL const word_t *corner = x + WW_MIN(tile_y * VEC_SIZE, height - VEC_SIZE) * s.axis_y.source +
                                     WW_MIN(tile_x, width - VEC_SIZE) * x_step;
    Vector rows[VEC_SIZE];
    WW_UNROLLED(i, VEC_SIZE) LOAD_VECTOR(Vector, rows[i], X_ACCESS, corner + i * s.axis_y.source, x_step);
    WW_UNROLLED(j, VEC_SIZE) {
      Vector column;
      WW_UNROLLED(i, VEC_SIZE) column.at[i] = rows[i].at[j];
      if (VECTORS_X * VECTORS_Y % THREADS == 0 || tile_y < VECTORS_Y) tile[shared_index(tile_x + j, tile_y)] = column;
    }
  }
  ww_barrier();
  EACH(pass, WW_CEIL_DIV(TILE_WIDTH * VECTORS_Y, THREADS)) {
    const ww_u32 at = pass * THREADS + ww_thread();
    const int tile_x = at / VECTORS_Y, tile_y = at % VECTORS_Y;
    if (tile_x < width && tile_y * VEC_SIZE < height) {
      const Vector column = tile[shared_index(tile_x, tile_y)];
      WW_GLOBAL word_t *target = out + tile_x * s.axis_x.target + tile_y * VEC_SIZE * out_step;
      STORE_VECTOR(Vector, column, OUT_ACCESS, target, out_step);
    }
  }
}
