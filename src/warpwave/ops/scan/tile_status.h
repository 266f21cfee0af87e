// The tile status of a decoupled look-back: a value that one block publishes in global memory, and
// that later blocks wait for.
#pragma once
#include "scan.h"
#include "portable/atomics.h"

// A status has one 64-bit word for every 32 bits of the value. Each word carries this flag, so that
// flag and value arrive together without a fence.
#define WORDS (sizeof(value_t) / 4)
#define STATUS_READY ((ww_u64)1 << 32)

typedef union { value_t value; ww_u32 halves[WORDS]; } Halves;
typedef struct { ww_u64 words[WORDS]; } TileStatus;

WW_FUNCTION void set_status(WW_GLOBAL TileStatus *slot, value_t value) {
  const Halves both = {value};
  WW_UNROLLED(i, WORDS) store_relaxed(&slot->words[i], STATUS_READY | both.halves[i]);
}

WW_FUNCTION TileStatus load_status(WW_GLOBAL TileStatus *slot) {
  TileStatus status;
  WW_UNROLLED(i, WORDS) status.words[i] = load_relaxed(&slot->words[i]);
  return status;
}

WW_FUNCTION value_t wait_for_status(WW_GLOBAL TileStatus *slot, TileStatus status) {
  while (!(status.words[0] & status.words[WORDS - 1] & STATUS_READY)) status = load_status(slot);
  Halves both;
  WW_UNROLLED(i, WORDS) both.halves[i] = (ww_u32)status.words[i];
  return both.value;
}
