// Hopper's barriers, tensor copies (TMA) and clusters. Shared memory is named by 32-bit addresses.
#pragma once
#include "ptx.h"

struct alignas(64) TensorMap { char opaque[128]; };

// The same in all lanes, in a way that the compiler can see.
WW_FUNCTION int warp_index() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }

WW_FUNCTION bool elect_one_lane() {
  int elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p;}" : "=r"(elected));
  return elected;
}

WW_FUNCTION void mbarrier_init(ww_u32 barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

// Makes new barriers visible to the copy engine and to the cluster's other blocks.
WW_FUNCTION void mbarrier_init_fence() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

// The barrier may be another block's.
WW_FUNCTION void mbarrier_arrive_if(bool wanted, ww_u32 barrier) {
  asm volatile("{.reg .pred p; setp.ne.b32 p, %1, 0;"
               " @p mbarrier.arrive.shared::cluster.b64 _, [%0];}"
               ::"r"(barrier), "r"((int)wanted) : "memory");
}

WW_FUNCTION void mbarrier_expect_tx(ww_u32 barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}

WW_FUNCTION void mbarrier_wait(ww_u32 barrier, int parity) {
  asm volatile(
      "{.reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
      "@!done bra again;}" ::"r"(barrier), "r"(parity) : "memory");
}

WW_FUNCTION ww_u32 cluster_index() { return __clusterIdx().x; }
WW_FUNCTION ww_u32 cluster_count() { return __clusterGridDimInClusters().x; }
WW_FUNCTION ww_u32 rank_in_cluster() { return __clusterRelativeBlockRank(); }
WW_FUNCTION void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
WW_FUNCTION void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

// The same place in the shared memory of another block of the cluster.
WW_FUNCTION ww_u32 map_to_cta(ww_u32 address, int rank) {
  ww_u32 remote;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(address), "r"(rank));
  return remote;
}

// Stores 16 bytes in another block, and counts them on that block's barrier.
WW_FUNCTION void st_async_dsmem(ww_u32 address, const float (&values)[4], ww_u32 barrier) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1,%2,%3,%4}, [%5];"
      ::"r"(address), "f"(values[0]), "f"(values[1]), "f"(values[2]), "f"(values[3]), "r"(barrier)
      : "memory");
}

WW_FUNCTION void tma_prefetch_map(const TensorMap &map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// Elements outside the matrix arrive as zeros. With HAS_ITEMS the map has a third axis, for `item`.
template <bool HAS_ITEMS>
WW_FUNCTION void tma_load(ww_u32 to, const TensorMap &map, int item, int row, int column,
                          ww_u32 barrier) {
  if constexpr (HAS_ITEMS)
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3, %4}], [%5];"
                 ::"r"(to), "l"(&map), "r"(column), "r"(row), "r"(item), "r"(barrier) : "memory");
  else
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3}], [%4];"
                 ::"r"(to), "l"(&map), "r"(column), "r"(row), "r"(barrier) : "memory");
}

// One read of L2. It lands in each block whose rank is a bit of `blocks`, and signals its barrier.
template <bool HAS_ITEMS>
WW_FUNCTION void tma_multicast(ww_u32 to, const TensorMap &map, int item, int row, int column,
                               ww_u32 barrier, ww_u16 blocks) {
  if constexpr (HAS_ITEMS)
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 ".multicast::cluster [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(to), "l"(&map),
                 "r"(column), "r"(row), "r"(item), "r"(barrier), "h"(blocks) : "memory");
  else
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(to), "l"(&map),
                 "r"(column), "r"(row), "r"(barrier), "h"(blocks) : "memory");
}

struct Im2colCoord { int image, y, a, channel; };

// For a `WindowMap`: the pixel `down` and `right` of each window's corner, from the window at
// `first` on. With `blocks` as in tma_multicast, or 0 for this block alone.
WW_FUNCTION void tma_load_im2col(ww_u32 to, const TensorMap &map, Im2colCoord first, ww_u16 down,
                                 ww_u16 right, ww_u32 barrier, ww_u16 blocks) {
  if (blocks)
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
                 ".multicast::cluster [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8}, %9;"
                 ::"r"(to), "l"(&map), "r"(first.channel), "r"(first.a), "r"(first.y),
                 "r"(first.image), "r"(barrier), "h"(right), "h"(down), "h"(blocks) : "memory");
  else
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};"
                 ::"r"(to), "l"(&map), "r"(first.channel), "r"(first.a), "r"(first.y),
                 "r"(first.image), "r"(barrier), "h"(right), "h"(down) : "memory");
}
