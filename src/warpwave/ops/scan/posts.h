// Values that one block of a scan posts in global memory, and others wait for.
#pragma once
#include "scan.h"
#include "portable/atomics.h"

// A post is one word for every 32 bits of the value, with this flag in each.
#define WORDS (sizeof(value_t) / 4)
#define POSTED ((ww_u64)1 << 32)

typedef union { value_t value; ww_u32 halves[WORDS]; } Halves;
typedef struct { ww_u64 words[WORDS]; } Post;

WW_FUNCTION void post(WW_GLOBAL Post *slot, value_t value) {
  const Halves both = {value};
  WW_UNROLLED(i, WORDS) publish(&slot->words[i], POSTED | both.halves[i]);
}

WW_FUNCTION Post glance(WW_GLOBAL Post *slot) {
  Post seen;
  WW_UNROLLED(i, WORDS) seen.words[i] = published(&slot->words[i]);
  return seen;
}

WW_FUNCTION value_t await(WW_GLOBAL Post *slot, Post seen) {
  while (!(seen.words[0] & seen.words[WORDS - 1] & POSTED)) seen = glance(slot);
  Halves both;
  WW_UNROLLED(i, WORDS) both.halves[i] = (ww_u32)seen.words[i];
  return both.value;
}
