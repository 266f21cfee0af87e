// TMA: asynchronous copies of a box of a tensor into shared memory, which signal an mbarrier.
// Coordinates start with the contiguous axis. Elements outside the tensor arrive as zeros.
#pragma once
#include "ptx.h"

struct alignas(64) TensorMap { char opaque[128]; };

WW_FUNCTION void tma_prefetch_map(const TensorMap &map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// A box of a matrix, into L2.
WW_FUNCTION void tma_prefetch(const TensorMap &map, int inner, int outer) {
  asm volatile("cp.async.bulk.prefetch.tensor.2d.L2.global [%0, {%1, %2}];" ::"l"(&map), "r"(inner), "r"(outer));
}

#define TMA_LOAD(rank, modifiers, operands, ...)                                      \
  asm volatile("cp.async.bulk.tensor." #rank "d.shared::cluster.global" modifiers     \
               " [%0], [%1, " operands ";"                                            \
               ::"r"(to), "l"(&map), "r"(barrier), "h"(ctas), __VA_ARGS__ : "memory")
#define TMA_SIGNAL ".mbarrier::complete_tx::bytes"

// With multicast, one read of L2 lands in each CTA whose rank is a bit of `ctas`, and signals that
// CTA's barrier. With 0 it is for this CTA alone.
#define DEFINE_TMA_LOAD(rank, coordinates, ...)                                                   \
  WW_FUNCTION void tma_load(ww_u32 to, const TensorMap &map, const int (&at)[rank], ww_u32 barrier, \
                            ww_u16 ctas) {                                                        \
    if (ctas) TMA_LOAD(rank, TMA_SIGNAL ".multicast::cluster", coordinates "], [%2], %3", __VA_ARGS__); \
    else TMA_LOAD(rank, TMA_SIGNAL, coordinates "], [%2]", __VA_ARGS__);                          \
  }
DEFINE_TMA_LOAD(1, "{%4}", "r"(at[0]))
DEFINE_TMA_LOAD(2, "{%4, %5}", "r"(at[0]), "r"(at[1]))
DEFINE_TMA_LOAD(3, "{%4, %5, %6}", "r"(at[0]), "r"(at[1]), "r"(at[2]))
DEFINE_TMA_LOAD(4, "{%4, %5, %6, %7}", "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]))
DEFINE_TMA_LOAD(5, "{%4, %5, %6, %7, %8}", "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]))

// For an `Im2colMap`: the tap (tap_y, tap_x) of each window, from the window whose corner is at
// {channel, x, y, image} on.
WW_FUNCTION void tma_load_im2col(ww_u32 to, const TensorMap &map, const int (&at)[4], ww_u16 tap_y,
                                 ww_u16 tap_x, ww_u32 barrier, ww_u16 ctas) {
#define IM2COL_OPERANDS "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "h"(tap_x), "h"(tap_y)
  if (ctas)
    TMA_LOAD(4, ".im2col" TMA_SIGNAL ".multicast::cluster", "{%4, %5, %6, %7}], [%2], {%8, %9}, %3", IM2COL_OPERANDS);
  else
    TMA_LOAD(4, ".im2col" TMA_SIGNAL, "{%4, %5, %6, %7}], [%2], {%8, %9}", IM2COL_OPERANDS);
}
