// Tile schedulers: which tiles of the result, and which part of K, a CTA computes.
#pragma once
#include "portable/divisor.h"
#include "ptx/hopper.h"

// The rows or columns of the result that a tile stores. It loads a whole tile from `first` on.
struct Span { int first, size; };
struct Tile { Span rows, columns; int item; };

// TMA takes several times as long over a row outside the matrix as over a real one. So the last
// tile moves back until it ends at the edge, and the one before it stores less.
template <int ALIGNMENT>
WW_FUNCTION Span span_of(int tile, int size, int extent) {
  const int start = tile * size, last = max((extent - size + ALIGNMENT - 1) & -ALIGNMENT, 0);
  if (start < last) return {start, min(size, last - start)};
  return {last, start < extent ? extent - last : 0};
}

// Along a contiguous axis, a box and a vector store start at a multiple of 16 bytes.
constexpr int CONTIGUOUS_ALIGNMENT = 8;

// Counts are in the tiles of whole clusters.
typedef struct {
  Divisor item_tiles, group_tiles, group_m, last_group_m;
  int tiles, M, N, tile_m, tile_n, cluster_m_bits, cluster_n_bits, borrows_stage;
} PersistentSchedule;

// Each cluster stays on its SMs and takes every `stride`-th tile. Tiles go down a group of `group_m`
// rows, then across it, so that the clusters at work share much in L2.
template <bool IS_BATCHED = false, bool M_IS_CONTIGUOUS = false, int COLUMN_ALIGNMENT = CONTIGUOUS_ALIGNMENT>
struct PersistentScheduler {
  struct Coord { int m, n; };

  PersistentSchedule schedule;
  ww_u32 rank = rank_in_cluster(), first = cluster_index(), stride = cluster_count();

  __device__ int cluster_m() const { return 1 << schedule.cluster_m_bits; }
  __device__ int cluster_n() const { return 1 << schedule.cluster_n_bits; }
  __device__ ww_u32 cluster_size() const { return cluster_m() * cluster_n(); }
  __device__ int rank_m() const { return rank & (cluster_m() - 1); }
  __device__ int rank_n() const { return rank >> schedule.cluster_m_bits; }
  __device__ bool has(ww_u32 index) const { return index < (ww_u32)schedule.tiles; }

  __device__ Tile tile(ww_u32 index) const {
    const ww_u32 item = IS_BATCHED ? index / schedule.item_tiles : 0;
    const Coord at = cluster_at(index - item * item_tiles());
    constexpr int ROW_ALIGNMENT = M_IS_CONTIGUOUS ? CONTIGUOUS_ALIGNMENT : 1;
    return {span_of<ROW_ALIGNMENT>(at.m * cluster_m() + rank_m(), schedule.tile_m, schedule.M),
            span_of<COLUMN_ALIGNMENT>(at.n * cluster_n() + rank_n(), schedule.tile_n, schedule.N),
            (int)item};
  }

  // The CTAs that need the same rows of that operand as this one; 0 if there are no others.
  __device__ ww_u16 multicast_mask(bool is_a) const {
    const int bits = schedule.cluster_m_bits;
    const ww_u32 first_row_ranks = bits == 0 ? 0xff : bits == 1 ? 0x55 : 0x11;
    const ww_u16 mask = is_a ? (first_row_ranks << rank_m()) & ((1 << cluster_size()) - 1)
                             : ((1 << cluster_m()) - 1) << (rank - rank_m());
    return mask == 1 << rank ? 0 : mask;
  }

 private:
  __device__ ww_u32 item_tiles() const { return IS_BATCHED ? schedule.item_tiles.value : schedule.tiles; }

  __device__ Coord cluster_at(ww_u32 index) const {
    const ww_u32 group = index / schedule.group_tiles, within = index % schedule.group_tiles;
    const bool is_whole = (group + 1) * schedule.group_tiles.value <= item_tiles();
    const Divisor rows = is_whole ? schedule.group_m : schedule.last_group_m;
    return {(int)(group * schedule.group_m.value + within % rows), (int)(within / rows)};
  }
};

typedef struct {
  Divisor split_k, tiles_m;
  int M, N, tile_m, tile_n;
} SplitKSchedule;

// A CTA's work. Its boxes have `tile_m` and `tile_n` rows.
struct SplitKPart {
  Tile tile;
  int tile_m, tile_n, first_k_tile, end_k_tile;
};

// Each cluster has one tile, and its CTAs split K.
template <bool M_IS_CONTIGUOUS = false> struct SplitKScheduler {
  SplitKSchedule schedule;
  ww_u32 index = cluster_index(), rank = rank_in_cluster();

  __device__ SplitKPart part(ww_u32 k_tiles) const {
    constexpr int ROW_ALIGNMENT = M_IS_CONTIGUOUS ? CONTIGUOUS_ALIGNMENT : 1;
    const Tile tile = {span_of<ROW_ALIGNMENT>(index % schedule.tiles_m, schedule.tile_m, schedule.M),
                       span_of<CONTIGUOUS_ALIGNMENT>(index / schedule.tiles_m, schedule.tile_n, schedule.N), 0};
    return {tile, schedule.tile_m, schedule.tile_n, (int)(rank * k_tiles / schedule.split_k),
            (int)((rank + 1) * k_tiles / schedule.split_k)};
  }

  // The clusters whose tiles have the same columns share them out, and this is a thread's.
  __device__ ww_i64 shared_out_column(int thread) const {
    return (ww_i64)thread * schedule.tiles_m.value + index % schedule.tiles_m;
  }
};
