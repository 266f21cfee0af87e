// Decode attention for any device, type and strides.
//
// A block has one query head and every `splits`-th tile of TILE positions. Its threads first take a
// position each for the scores, and then an element of the head each for the weighted sum.
#include "attention.h"

#define TILE 64
#define ITEMS WW_CEIL_DIV(HEAD_SIZE, THREADS)
#define CHAINS 16  // independent sums in a dot product, which a CPU makes one vector
#define ELEMENT_STEP(strides) (ALIGNED ? 1 : strides.element)

WW_KERNEL(THREADS) void attention_tiled(ATTENTION_PARAMETERS) {
  WW_SHARED float own_query[HEAD_SIZE], scores[TILE], weights[TILE];
  WW_OPEN(query); WW_OPEN(keys); WW_OPEN(values); WW_OPEN(lengths); WW_OPEN(starts); WW_OPEN(partials); WW_OPEN(out);
  const int thread = ww_thread(), split = ww_block() % layout.splits, item = ww_block() / layout.splits;
  const int heads = layout.kv_heads * layout.group, sequence = item / heads, head = item % heads;
  pdl_wait();
  pdl_launch_dependents();
  const Range range = range_of(lengths, starts, layout, sequence);
  for (int at = thread; at < HEAD_SIZE; at += THREADS)
    own_query[at] = WW_WIDEN(INPUT, query[HEAD_OFFSET(layout.query, sequence, head) + at * layout.query.element]);
  keys += HEAD_OFFSET(layout.keys, sequence, head / layout.group);
  values += HEAD_OFFSET(layout.values, sequence, head / layout.group);
  ww_barrier();

  const float factor = score_factor(scale);
  float sums[ITEMS] = {0}, largest = NO_SCORE, total = 0;
  for (int first = range.start + split * TILE; first < range.end; first += layout.splits * TILE) {
    const int count = WW_MIN(TILE, range.end - first);
    for (int i = thread; i < count; i += THREADS) {
      WW_GLOBAL const input_t *const key = keys + (first + i) * layout.keys.position;
      float chains[CHAINS] = {0}, score = 0;
      for (int start = 0; start < HEAD_SIZE; start += CHAINS) WW_UNROLLED(chain, CHAINS) {
        const int at = start + chain;
        if (HEAD_SIZE % CHAINS == 0 || at < HEAD_SIZE)
          chains[chain] = ww_fma(own_query[at], WW_WIDEN(INPUT, key[at * ELEMENT_STEP(layout.keys)]), chains[chain]);
      }
      WW_UNROLLED(chain, CHAINS) score += chains[chain];
      scores[i] = score * factor;
    }
    ww_barrier();
    const float before = largest;
    for (int i = 0; i < count; ++i) largest = larger(largest, scores[i]);
    for (int i = thread; i < count; i += THREADS) weights[i] = ww_exp2(scores[i] - base_of(largest));
    ww_barrier();

    // A tile is added up by itself, so that a long cache loses no accuracy.
    float tile_sums[ITEMS] = {0}, tile_total = 0;
    for (int i = 0; i < count; ++i) {
      WW_GLOBAL const input_t *const value = values + (first + i) * layout.values.position;
      tile_total += weights[i];
      for (int own = 0; own < ITEMS; ++own) {
        const int at = own * THREADS + thread;
        if (HEAD_SIZE % THREADS == 0 || at < HEAD_SIZE)
          tile_sums[own] = ww_fma(weights[i], WW_WIDEN(INPUT, value[at * ELEMENT_STEP(layout.values)]), tile_sums[own]);
      }
    }
    const float decay = ww_exp2(before - base_of(largest));
    total = ww_fma(total, decay, tile_total);
    for (int own = 0; own < ITEMS; ++own) sums[own] = ww_fma(sums[own], decay, tile_sums[own]);
  }

  const ww_i64 partial = (ww_i64)ww_block() * PARTIAL_SIZE;
  for (int own = 0, at = thread; own < ITEMS && at < HEAD_SIZE; ++own, at += THREADS) {
    if (layout.splits > 1) partials[partial + at] = sums[own];
    else out[HEAD_OFFSET(layout.out, sequence, head) + at * layout.out.element] = finished(sums[own], total);
  }
  if (layout.splits > 1 && thread == 0) partials[partial + LARGEST] = largest, partials[partial + TOTAL] = total;
}
