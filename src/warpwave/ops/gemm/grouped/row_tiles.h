// The tile scheduler of a grouped GEMM, for every family. The rows of A come in groups, and each group
// has its own B and bias. A row tile lies within one group, and schedule.cl lists them on the device.
//
// A kernel that is compiled with GROUPED takes GROUP_PARAMETERS last. It is launched for the most row
// tiles that there can be, and those that a call does not need come last and have no rows.
#pragma once
#include "portable/portable.h"

#ifndef GROUPED
#define GROUPED 0
#endif

// A band is up to BAND_TILES row tiles of one group. Blocks go down a band before they move right, so
// those that run together share both operands in L2.
#define BAND_TILES 8
typedef struct WW_ALIGNED(16) {
  int group, first, rows;
  int band;  // this tile's place in its band, plus BAND_TILES times the band's tiles
} RowTile;

typedef struct {
  ww_i64 b_stride, bias_stride;  // from one group to the next
  int row_tiles, groups, b_rows, gathers;
  int id_words;  // if not 0, nothing was sorted: `schedule` holds an id of so many words for each row
} GroupLayout;

typedef struct {
  WW_GLOBAL const int *schedule, *sources;
  GroupLayout layout;
} Grouping;

#if GROUPED
#define GROUP_PARAMETERS , WW_ARRAY(const int, group_schedule), WW_ARRAY(const int, group_sources), GroupLayout group_layout
#define OPEN_GROUPS(name)                           \
  WW_OPEN(group_schedule); WW_OPEN(group_sources); \
  const Grouping name = {group_schedule, group_sources, group_layout}
#else
#define GROUP_PARAMETERS
#define OPEN_GROUPS(name) const Grouping name = {0}
#endif

// Before its PDL wait, a kernel must read past L1, which may hold what an earlier call left there.
#ifdef __CUDA_ARCH__
WW_FUNCTION int load_word(const int *address) {
  int word;
  asm volatile("ld.global.cg.b32 %0, [%1];" : "=r"(word) : "l"(address) : "memory");
  return word;
}

#define LOAD_ROW_TILE(cache, tile, address)                         \
  asm volatile("ld.global." cache ".v4.b32 {%0, %1, %2, %3}, [%4];" \
               : "=r"(tile.group), "=r"(tile.first), "=r"(tile.rows), "=r"(tile.band) : "l"(address) : "memory")

WW_FUNCTION RowTile load_row_tile(const int *address, bool has_waited) {
  RowTile tile;
  if (has_waited) LOAD_ROW_TILE("ca", tile, address);
  else LOAD_ROW_TILE("cg", tile, address);
  return tile;
}
#else
#define load_word(address) (*(address))
#define load_row_tile(address, has_waited) (*(WW_GLOBAL const RowTile *)(address))
#endif

// Of an int32 or an int64. It is -1 unless it lies between 0 and the last group.
WW_FUNCTION int group_of_id(WW_GLOBAL const int *ids, ww_i64 at, int words, int groups) {
  const int low = load_word(ids + at * words), high = words == 2 ? load_word(ids + at * 2 + 1) : 0;
  return high == 0 && (ww_u32)low < (ww_u32)groups ? low : -1;
}

// The rows from `first` up to `end`, and the tile of columns with that index.
typedef struct { int group, first, end, column_tile; } GroupTile;

WW_FUNCTION bool is_idle(GroupTile tile) { return tile.first == tile.end; }

WW_FUNCTION GroupTile nth_group_tile(Grouping g, ww_u32 index, ww_u32 column_tiles, bool has_waited) {
  const ww_u32 at = index / column_tiles;
  GroupTile tile = {0, 0, 0, (int)(index - at * column_tiles)};
  if (at >= (ww_u32)g.layout.row_tiles) return tile;
  if (g.layout.id_words) {
    tile.group = group_of_id(g.schedule, at, g.layout.id_words, g.layout.groups);
    tile.first = at, tile.end = at + (tile.group >= 0);
    return tile;
  }
  RowTile own = load_row_tile(g.schedule + 4 * (ww_i64)at, has_waited);
  const ww_u32 place = (ww_u32)own.band % BAND_TILES, height = (ww_u32)own.band / BAND_TILES;
  if (height > 1) {
    const ww_u32 within = place * column_tiles + tile.column_tile;
    tile.column_tile = within / height;
    own = load_row_tile(g.schedule + 4 * (ww_i64)(at - place + within % height), has_waited);
  }
  tile.group = own.group, tile.first = own.first, tile.end = own.first + own.rows;
  return tile;
}

// The row of the argument that is row m of A.
WW_FUNCTION int source_row(Grouping g, int m) { return GROUPED && g.layout.gathers ? g.sources[m] : m; }

// For a kernel whose blocks compute one tile each. It sets the three variables for this block, moves `b`
// and `bias` on to the group's, and declares `first_b_row`, from which the group's scales are counted.
#if GROUPED
#define ENTER_GROUP(groups, block, N, COLUMNS, first_m, first_n, end_m)                    \
  const GroupTile own_tile = nth_group_tile(groups, block, WW_CEIL_DIV(N, COLUMNS), false); \
  if (is_idle(own_tile)) { pdl_wait(); return; }                                           \
  first_m = own_tile.first, first_n = own_tile.column_tile * (COLUMNS), end_m = own_tile.end; \
  b += own_tile.group * groups.layout.b_stride;                                            \
  bias += own_tile.group * groups.layout.bias_stride;                                      \
  const int first_b_row = own_tile.group * groups.layout.b_rows
#else
#define ENTER_GROUP(groups, block, N, COLUMNS, first_m, first_n, end_m) const int first_b_row = 0
#endif
