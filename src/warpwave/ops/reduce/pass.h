// The geometry of one pass over the lines of an array, which the kernels of reduce and scan share.
//
// A line is the elements that are reduced or scanned together. It runs `along` one axis, and is cut
// into `splits` pieces of `split_length` elements. A tile is one split of one line, and belongs to
// one group of threads. Where another axis, `inner`, has a smaller stride, a tile spans several
// neighbouring lines (columns), and `column_tiles` tiles cover that axis.
#pragma once
#include "portable/axes.h"
#include "portable/vector_access.h"
#include "values.h"
#include "portable/collectives.h"

// A reduction writes the results of a line's splits `along.target` apart. Each group of threads
// processes `tiles_per_group` tiles, one after another.
typedef struct {
  Axes outer;
  Axis along, inner;
  ww_i64 split_length, splits, column_tiles, tiles, tiles_per_group;
} Pass;
typedef VECTOR_TYPE(input_t) Vector;

#define PASS_PARAMETERS WW_ARRAY(const input_t, x), WW_ARRAY(output_t, out), Pass pass
#define OPEN_PASS WW_OPEN(x); WW_OPEN(out); pdl_wait(); pdl_launch_dependents()

typedef struct {
  Offsets line;
  ww_i64 column_tile, split, first;  // `first` is the index of the split's first element
  int count;                         // its elements along the line: 0 for a tile past the last
  bool exists;
} Tile;

WW_FUNCTION Tile tile_at(Pass pass, ww_i64 index) {
  Tile tile;
  tile.exists = index < pass.tiles;
  index = tile.exists ? index : 0;
  tile.column_tile = split_off(&index, pass.column_tiles);
  tile.split = split_off(&index, pass.splits);
  tile.line = locate(pass.outer, index);
  tile.first = tile.split * pass.split_length;
  tile.count = tile.exists ? (int)WW_MIN(pass.along.size - tile.first, pass.split_length) : 0;
  return tile;
}

// The index of the tile that this thread's group processes in this iteration.
WW_FUNCTION ww_i64 tile_index(Pass pass, int iteration, int group_size) {
  return (ww_block() * pass.tiles_per_group + iteration) * (THREADS / group_size) + (ww_u32)ww_thread() / group_size;
}
