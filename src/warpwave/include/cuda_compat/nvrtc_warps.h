// What NVRTC's own shuffles and votes lack: those of halves and other structs, and HIP's forms.
#pragma once
#include "maskless.h"

typedef unsigned ww_lanes;
static constexpr int ww_warp_size = 32;

template <class T, bool = __is_class(T)> struct ww_if_struct {};
template <class T> struct ww_if_struct<T, true> { typedef T type; };

#define WW_SHUFFLE_BY_WORDS(name)                                                                   \
  template <class T>                                                                                \
  WW_FUNCTION typename ww_if_struct<T>::type name(unsigned lanes, T value, int by, int width = 32) { \
    int words[WW_CEIL_DIV(sizeof(T), 4)] = {};                                                      \
    memcpy(words, &value, sizeof(T));                                                               \
    for (int &word : words) word = name(lanes, word, by, width);                                    \
    memcpy(&value, words, sizeof(T));                                                               \
    return value;                                                                                   \
  }
WW_SHUFFLE_BY_WORDS(__shfl_sync) WW_SHUFFLE_BY_WORDS(__shfl_up_sync)
WW_SHUFFLE_BY_WORDS(__shfl_down_sync) WW_SHUFFLE_BY_WORDS(__shfl_xor_sync)
