// The QK norms, RoPE and the cache write, for a kernel that does not fuse them. A block has one head
// of `query`. Query heads go to `out`, which is dense, and keys and values to the caches.
#include "attention.h"

WW_KERNEL(THREADS) void attention_append(ATTENTION_PARAMETERS, ROPE_PARAMETERS) {
  WW_OPEN(query); WW_OPEN(keys); WW_OPEN(values); WW_OPEN(lengths); WW_OPEN(starts); WW_OPEN(out);
  WW_OPEN(rotary); WW_OPEN(query_norm); WW_OPEN(key_norm);
  const int heads = layout.kv_heads * layout.group, rows = heads + 2 * layout.kv_heads;
  const int sequence = ww_block() / rows, row = ww_block() % rows;
  const bool is_query = row < heads, is_value = row >= heads + layout.kv_heads;
  pdl_wait();
  pdl_launch_dependents();
  const Range range = range_of(lengths, starts, layout, sequence);
  if (!is_query && !range.has_room) return;

  WW_GLOBAL input_t *target = out + ((ww_i64)sequence * heads + row) * HEAD_SIZE;
  ww_i64 target_step = 1;
  if (!is_query) {
    const Strides strides = is_value ? layout.values : layout.keys;
    target = (is_value ? values : keys) + HEAD_OFFSET(strides, sequence, (row - heads) % layout.kv_heads) +
             (range.end - 1) * strides.position;
    target_step = strides.element;
  }
  query += HEAD_OFFSET(layout.query, sequence, row);
  const ww_i64 step = layout.query.element;
  if (is_value) {
    for (int at = ww_thread(); at < HEAD_SIZE; at += THREADS) target[at * target_step] = query[at * step];
    return;
  }

  WW_GLOBAL const input_t *const norm = is_query ? query_norm : key_norm;
  const ww_i64 norm_step = is_query ? layout.query_norm_stride : layout.key_norm_stride;
  float squares = 0;
  if (QK_NORM) for (int at = 0; at < HEAD_SIZE; ++at) {
    const float value = WW_WIDEN(INPUT, query[at * step]);
    squares = ww_fma(value, value, squares);
  }
  rotary += sequence * layout.rotary.sequence;
  for (int at = ww_thread(); at < HALF_HEAD; at += THREADS) {
    float low = WW_WIDEN(INPUT, query[at * step]), high = WW_WIDEN(INPUT, query[(at + HALF_HEAD) * step]);
    if (QK_NORM) {
      const float shrink = 1 / ww_sqrt(squares / HEAD_SIZE + eps);
      low *= shrink * WW_WIDEN(INPUT, norm[at * norm_step]);
      high *= shrink * WW_WIDEN(INPUT, norm[(at + HALF_HEAD) * norm_step]);
    }
    const float cosine = rotary[at * layout.rotary.element], sine = rotary[(at + HALF_HEAD) * layout.rotary.element];
    target[at * target_step] = WW_NARROW(INPUT, low * cosine - high * sine);
    target[(at + HALF_HEAD) * target_step] = WW_NARROW(INPUT, high * cosine + low * sine);
  }
}
