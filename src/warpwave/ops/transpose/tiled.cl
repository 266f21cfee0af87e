// The other three rungs: a tile passes through shared memory, so that reads run along `x` and
// writes along `out`.
//
// `x` runs fastest along the axis `across`, and `out` along `down`. With PAD = 1 the lanes that
// write a column of the tile meet different banks. With VEC_SIZE > 1 a thread turns a square of
// that side in its registers, and every access moves a whole packet.
#include "portable/axes.h"
#include "portable/vector_access.h"
#include "words.h"

typedef VECTOR_TYPE(word_t) Vector;
typedef struct { Axes outer; Axis across, down; ww_i64 tiles_across, tiles_down; } Shape;

// In packets.
#define ACROSS (TILE_ACROSS / VEC_SIZE)
#define DOWN (TILE_DOWN / VEC_SIZE)
#define SQUARE_PASSES WW_CEIL_DIV(ACROSS * DOWN, THREADS)

#if THREADS == 1
#define EACH(index, count) for (int index = 0; index < (count); ++index)
#else
#define EACH WW_UNROLLED
#endif

// Neighbouring threads have neighbouring squares, and get neighbouring rows of the tile.
WW_FUNCTION int place(ww_u32 across, int down) {
  return (across % VEC_SIZE * ACROSS + across / VEC_SIZE) * (DOWN + PAD) + down;
}

WW_KERNEL(THREADS) void transpose_tiled(WW_ARRAY(const word_t, x), WW_ARRAY(word_t, out), Shape s) {
  WW_SHARED Vector tile[TILE_ACROSS * (DOWN + PAD)];
  WW_OPEN(x);
  WW_OPEN(out);
  // Blocks that run together write long rows, which costs memory more to scatter than reads.
  ww_i64 index = ww_block();
  const ww_i64 top = split_off(&index, s.tiles_down) * TILE_DOWN;
  const ww_i64 left = split_off(&index, s.tiles_across) * TILE_ACROSS;
  const Offsets plane = locate(s.outer, index);
  x += plane.source + top * s.down.source + left * s.across.source;
  out += plane.target + top * s.down.target + left * s.across.target;
  const int height = (int)WW_MIN(s.down.size - top, TILE_DOWN);
  const int width = (int)WW_MIN(s.across.size - left, TILE_ACROSS);
  const ww_i64 x_step = STEP(X_ACCESS, s.across.source), out_step = STEP(OUT_ACCESS, s.down.target);
  pdl_wait();
  pdl_launch_dependents();

  EACH(pass, SQUARE_PASSES) {
    const ww_u32 square = pass * THREADS + ww_thread();
    // Beyond an edge it repeats the last square, so that no branch holds a load back.
    const int across = square % ACROSS * VEC_SIZE, down = square / ACROSS;
    WW_GLOBAL const word_t *corner = x + WW_MIN(down * VEC_SIZE, height - VEC_SIZE) * s.down.source +
                                     WW_MIN(across, width - VEC_SIZE) * x_step;
    Vector rows[VEC_SIZE];
    WW_UNROLLED(i, VEC_SIZE) LOAD_VECTOR(Vector, rows[i], X_ACCESS, corner + i * s.down.source, x_step);
    WW_UNROLLED(j, VEC_SIZE) {
      Vector column;
      WW_UNROLLED(i, VEC_SIZE) column.at[i] = rows[i].at[j];
      if (ACROSS * DOWN % THREADS == 0 || down < DOWN) tile[place(across + j, down)] = column;
    }
  }
  ww_barrier();
  EACH(pass, WW_CEIL_DIV(TILE_ACROSS * DOWN, THREADS)) {
    const ww_u32 at = pass * THREADS + ww_thread();
    const int across = at / DOWN, down = at % DOWN;
    if (across < width && down * VEC_SIZE < height) {
      const Vector column = tile[place(across, down)];
      WW_GLOBAL word_t *target = out + across * s.across.target + down * VEC_SIZE * out_step;
      STORE_VECTOR(Vector, column, OUT_ACCESS, target, out_step);
    }
  }
}
