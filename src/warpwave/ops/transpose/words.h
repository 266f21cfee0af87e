// `word_t` is an opaque element of BYTES bytes.
#pragma once
#include "portable/portable.h"

typedef ww_u8 word1;
typedef ww_u16 word2;
typedef ww_u32 word4;
typedef ww_u64 word8;
typedef struct WW_ALIGNED(16) { ww_u64 low, high; } word16;
typedef WW_PASTE(word, BYTES) word_t;
