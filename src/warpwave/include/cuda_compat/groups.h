// Cooperative groups: the grid without its barrier, the block, its tiles and the active lanes.
#pragma once

#define WW_GROUPS __device__ __forceinline__

namespace cooperative_groups {

// A block, or some lanes of one warp.
struct thread_group {
  unsigned rank, count;
  ww_lanes lanes;  // none for a block
  thread_group() = default;
  WW_GROUPS thread_group(unsigned rank, unsigned count, ww_lanes lanes) : rank(rank), count(count), lanes(lanes) {}
  WW_GROUPS unsigned thread_rank() const { return rank; }
  WW_GROUPS unsigned size() const { return count; }
  WW_GROUPS unsigned num_threads() const { return count; }
  WW_GROUPS void sync() const { lanes ? __syncwarp(lanes) : __syncthreads(); }
};

struct thread_block : thread_group {
  WW_GROUPS thread_block()
      : thread_group((threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x, blockDim.x * blockDim.y * blockDim.z, 0) {}
  static WW_GROUPS void sync() { __syncthreads(); }
  static WW_GROUPS dim3 group_index() { return dim3(blockIdx.x, blockIdx.y, blockIdx.z); }
  static WW_GROUPS dim3 thread_index() { return dim3(threadIdx.x, threadIdx.y, threadIdx.z); }
  static WW_GROUPS dim3 group_dim() { return dim3(blockDim.x, blockDim.y, blockDim.z); }
  static WW_GROUPS dim3 dim_threads() { return group_dim(); }
};
WW_GROUPS thread_block this_thread_block() { return {}; }

struct grid_group {
  static WW_GROUPS size_t block_rank() { return ((size_t)blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x; }
  static WW_GROUPS size_t num_blocks() { return (size_t)gridDim.x * gridDim.y * gridDim.z; }
  static WW_GROUPS size_t thread_rank() { return block_rank() * this_thread_block().count + this_thread_block().rank; }
  static WW_GROUPS size_t size() { return num_blocks() * this_thread_block().count; }
  static WW_GROUPS size_t num_threads() { return size(); }
  __device__ void sync() const;  // never defined: it needs the runtime's cooperative launch
};
WW_GROUPS grid_group this_grid() { return {}; }

WW_GROUPS unsigned ww_lane() { return this_thread_block().rank % warpSize; }
WW_GROUPS ww_lanes ww_lanes_below(unsigned lane) { return lane < ww_warp_size ? ((ww_lanes)1 << lane) - 1 : ~0ull >> (64 - ww_warp_size); }
WW_GROUPS ww_lanes ww_without_lowest(ww_lanes lanes, unsigned count) {
  for (; count; --count) lanes &= lanes - 1;
  return lanes;
}

// In this, a value of any type goes through a shuffle as it is.
template <class T> struct ww_box { T value; };

// The group's `by_rank` turns a bit for each lane into one for each of its own threads.
#define WW_VOTES                                                                                            \
  WW_GROUPS int any(int holds) const { return __any_sync(lanes, holds); }                                   \
  WW_GROUPS int all(int holds) const { return __all_sync(lanes, holds); }                                   \
  WW_GROUPS ww_lanes ballot(int holds) const { return by_rank(__ballot_sync(lanes, holds)); }               \
  template <class T> WW_GROUPS ww_lanes match_any(T value) const { return by_rank(__match_any_sync(lanes, value)); } \
  template <class T> WW_GROUPS ww_lanes match_all(T value, int &agree) const { return by_rank(__match_all_sync(lanes, value, &agree)); }

template <unsigned Size, class Parent = void> struct thread_block_tile : thread_group {
  static_assert(Size <= ww_warp_size && !(Size & (Size - 1)), "a tile is a power of two, and at most a warp");
  unsigned parent_rank, parent_count;
  thread_block_tile() = default;
  WW_GROUPS thread_block_tile(unsigned rank, unsigned count)
      : thread_group(rank % Size, Size, ww_lanes_below(Size) << (ww_lane() - rank % Size)), parent_rank(rank), parent_count(count) {}
  template <class Other> WW_GROUPS operator thread_block_tile<Size, Other>() const { return {parent_rank, parent_count}; }
  static constexpr WW_GROUPS unsigned size() { return Size; }
  static constexpr WW_GROUPS unsigned num_threads() { return Size; }
  WW_GROUPS unsigned meta_group_rank() const { return parent_rank / Size; }
  WW_GROUPS unsigned meta_group_size() const { return (parent_count + Size - 1) / Size; }
  template <class T> WW_GROUPS T shfl(T value, int from) const { return __shfl_sync(lanes, ww_box<T>{value}, from, Size).value; }
  template <class T> WW_GROUPS T shfl_up(T value, int by) const { return __shfl_up_sync(lanes, ww_box<T>{value}, by, Size).value; }
  template <class T> WW_GROUPS T shfl_down(T value, int by) const { return __shfl_down_sync(lanes, ww_box<T>{value}, by, Size).value; }
  template <class T> WW_GROUPS T shfl_xor(T value, int by) const { return __shfl_xor_sync(lanes, ww_box<T>{value}, by, Size).value; }
  WW_GROUPS ww_lanes by_rank(ww_lanes bits) const { return bits >> (ww_lane() - rank); }
  WW_VOTES
};
template <unsigned Size, class Parent> WW_GROUPS thread_block_tile<Size, Parent> tiled_partition(const Parent &parent) {
  return {parent.rank, parent.count};
}

struct coalesced_group : thread_group {
  coalesced_group() = default;
  explicit WW_GROUPS coalesced_group(ww_lanes lanes) : thread_group(__popcll(lanes & ww_lanes_below(ww_lane())), __popcll(lanes), lanes) {}
  template <class T> WW_GROUPS T shfl(T value, unsigned from) const {
    return __shfl_sync(lanes, ww_box<T>{value}, __ffsll(ww_without_lowest(lanes, from % count)) - 1).value;
  }
  template <class T> WW_GROUPS T shfl_up(T value, unsigned by) const { return shfl(value, by <= rank ? rank - by : rank); }
  template <class T> WW_GROUPS T shfl_down(T value, unsigned by) const { return shfl(value, by < count - rank ? rank + by : rank); }
  WW_GROUPS ww_lanes by_rank(ww_lanes bits) const {
    ww_lanes packed = 0, own = 1;
    for (ww_lanes rest = lanes; rest; rest &= rest - 1, own <<= 1) packed |= bits & rest & -rest ? own : 0;
    return packed;
  }
  WW_VOTES
};
WW_GROUPS coalesced_group coalesced_threads() { return coalesced_group(__activemask()); }

// The last of these tiles has the threads that are left.
WW_GROUPS coalesced_group tiled_partition(const coalesced_group &parent, unsigned size) {
  const ww_lanes from_first = ww_without_lowest(parent.lanes, parent.rank - parent.rank % size);
  return coalesced_group(from_first ^ ww_without_lowest(from_first, size));
}
WW_GROUPS thread_group tiled_partition(const thread_group &parent, unsigned size) {
  if (parent.lanes) return tiled_partition(coalesced_group(parent.lanes), size);
  const unsigned rank = parent.rank % size, count = WW_MIN(size, parent.count - (parent.rank - rank));
  return {rank, count, ww_lanes_below(count) << (ww_lane() - rank)};
}

template <class Group> WW_GROUPS void sync(const Group &group) { group.sync(); }

#define WW_OPERATOR(name, value) template <class T> struct name { WW_GROUPS T operator()(T a, T b) const { return value; } };
WW_OPERATOR(plus, a + b) WW_OPERATOR(less, b < a ? b : a) WW_OPERATOR(greater, a < b ? b : a)
WW_OPERATOR(bit_and, a & b) WW_OPERATOR(bit_or, a | b) WW_OPERATOR(bit_xor, a ^ b)

template <class Group, class T, class Operator = plus<T>>
WW_GROUPS T inclusive_scan(const Group &group, T value, Operator combine = {}) {
  for (unsigned by = 1; by < group.size(); by *= 2) {
    const T earlier = group.shfl_up(value, by);
    if (by <= group.rank) value = combine(value, earlier);  // in the order of NVIDIA's header
  }
  return value;
}
template <class Group, class T, class Operator = plus<T>>
WW_GROUPS T exclusive_scan(const Group &group, T value, Operator combine = {}) {
  const T earlier = group.shfl_up(inclusive_scan(group, value, combine), 1);
  return group.rank ? earlier : T();
}
template <class T, class Operator> WW_GROUPS T reduce(const coalesced_group &group, T value, Operator combine) {
  return group.shfl(inclusive_scan(group, value, combine), group.size() - 1);
}
template <unsigned Size, class Parent, class T, class Operator>
WW_GROUPS T reduce(const thread_block_tile<Size, Parent> &tile, T value, Operator combine) {
  for (unsigned by = Size / 2; by; by /= 2) value = combine(value, tile.shfl_xor(value, by));
  return value;
}

}  // namespace cooperative_groups
