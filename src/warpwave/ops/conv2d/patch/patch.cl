// A block computes a box of pixels for some filters. It loads the patch of the image under them once,
// halo included, and every tap of the window reads it from shared memory.
//
// The patch has its channels last, and each group's are padded to whole vectors. So the operands may
// have any layout and any count of channels, and only the loads know. The eight warps divide the pixels,
// the filters (of several groups, where those are small) and K. Blocks may split K too.
#define THREADS 256
#define VEC_SIZE 4  // the filters that a thread stores at once
#include "multiply.h"
#include "portable/vector_access.h"

// Along y or x. The patch leaves out the pixels that no window has, and so takes every `sampling`-th.
// `stride` and `dilation` are counted in its own pixels.
typedef struct { Radix tiles, tile; int sampling, stride, dilation; } Side;

typedef struct {
  Gather patch, filters;
  Side y, x;
  // A row of the patch is sorted into phases, by x modulo the stride, so that neighbouring windows are
  // neighbours in shared memory.
  Radix patch_height, phases, phase_width;
  Radix window_width, vectors;  // `vectors` are a group's in one chunk of channels
  Radix panels, group_blocks, split_k;
  Radix stores;  // like a Gather's `inner`, for the result
  int taps, tile_images, tile_pixels, block_groups;
  int panel_filters;              // of each of a block's groups
  int channels, split_channels;   // of a group, and of one part of K
  int warp_bits_m, warp_bits_n, group_bits;  // the low `group_bits` of a warp's column lie within a group
  int triggers_early, lookahead, stage_size, tap_table, out_table;
  int out_pitch, out_vectors, is_out_by_rows, is_out_aligned;
} Tiling;

// Where a block's work begins. `filter` counts through all groups, and `filters` are those that exist.
typedef struct { int image, y, x, group, filter, filters, split; } Corner;

WW_FUNCTION Corner corner_of(Conv c, Tiling t) {
  Corner at;
  int index = ww_block();
  const int in_group = take_digit(&index, t.panels) * t.panel_filters;
  at.group = take_digit(&index, t.group_blocks) * t.block_groups;
  at.filter = at.group * c.filters + in_group;
  at.filters = t.block_groups * WW_MIN(t.panel_filters, c.filters - in_group);
  at.split = take_digit(&index, t.split_k);
  at.x = take_digit(&index, t.x.tiles) * t.x.tile.value;
  at.y = take_digit(&index, t.y.tiles) * t.y.tile.value;
  at.image = index * t.tile_images;
  return at;
}

#define SHARED_OUT(index, count) _Pragma("unroll 1") for (int index = ww_thread(); index < (count); index += THREADS)

WW_FUNCTION void fill_tables(WW_LOCAL char *shared, Conv c, Tiling t, Corner at) {
  SHARED_OUT(row, t.patch.rows) {
    int rest = row;
    const int in_phase = take_digit(&rest, t.phase_width), phase = take_digit(&rest, t.phases);
    const int x = ((at.x + in_phase) * t.x.stride + phase) * t.x.sampling - c.left;
    const int y = (at.y * t.y.stride + take_digit(&rest, t.patch_height)) * t.y.sampling - c.top;
    const bool exists = (ww_u32)x < (ww_u32)c.width && (ww_u32)y < (ww_u32)c.height && at.image + rest < c.images;
    TABLE(ww_u64, t.patch.row_table)[row] = exists ? OFFSET(c.x, at.image + rest, 0, y, x) : OUTSIDE;
  }
  SHARED_OUT(index, t.patch.columns) {
    int group = index;
    const int channel = take_digit(&group, t.vectors) * LENGTH;
    const Column column = {(ww_u64)(((ww_i64)(at.group + group) * t.channels + channel) * c.x.channel), channel, index};
    TABLE(Column, t.patch.column_table)[index] = column;
  }
  SHARED_OUT(row, t.filters.rows)
    TABLE(ww_u64, t.filters.row_table)[row] = row < at.filters ? (at.filter + row) * c.weight.item : OUTSIDE;
  // Along K the taps run fastest, so a last chunk with fewer channels just ends sooner.
  SHARED_OUT(index, t.filters.columns) {
    int y = index;
    const int vector = take_digit(&y, t.vectors), k = vector * t.taps + y, x = take_digit(&y, t.window_width);
    const Column column = {(ww_u64)OFFSET(c.weight, 0, vector * LENGTH, y, x), vector * LENGTH, k};
    TABLE(Column, t.filters.column_table)[index] = column;
    int in_phase = x * t.x.dilation;
    const int phase = take_digit(&in_phase, t.phases);
    const int row = (y * t.y.dilation * t.phases.value + phase) * t.phase_width.value + in_phase;
    TABLE(int, t.tap_table)[k] = 16 * (row * t.patch.pitch + vector);
  }
  // `multiply` reads ahead.
  SHARED_OUT(index, K_STEP * THREADS / 32 + 1) TABLE(int, t.tap_table)[t.filters.columns + index] = 0;
  SHARED_OUT(pixel, t.tile_pixels) {
    int image = pixel;
    const int x = at.x + take_digit(&image, t.x.tile), y = at.y + take_digit(&image, t.y.tile);
    const bool exists = x < c.out_width && y < c.out_height && at.image + image < c.images;
    // The parts of K follow each other like further images.
    const ww_i64 item = (ww_i64)at.split * c.images + at.image + image;
    TABLE(ww_u64, t.out_table)[pixel] = exists ? OFFSET(c.out, item, at.filter, y, x) : OUTSIDE;
  }
}

// A warp's first pixel, its group and first filter within the block, and its slice of K.
typedef struct { int m, group, n, slice; } Warp;

WW_FUNCTION Warp warp_of(Tiling t) {
  const int index = (ww_u32)ww_thread() / 32, column = index >> t.warp_bits_m & ((1 << t.warp_bits_n) - 1);
  const Warp warp = {(index & ((1 << t.warp_bits_m) - 1)) * WARP_M, column >> t.group_bits,
                     (column & ((1 << t.group_bits) - 1)) * WARP_N, index >> (t.warp_bits_m + t.warp_bits_n)};
  return warp;
}

// Pixels past the last repeat it. Filters past the last are whatever follows, and nothing keeps their sums.
WW_FUNCTION Reads reads_of(Tiling t, Warp warp, int lane) {
  Reads reads;
  WW_UNROLLED(i, READS_M) {
    int image = WW_MIN(warp.m + read_m(lane, i), t.tile_pixels - 1);
    const int x = take_digit(&image, t.x.tile), y = take_digit(&image, t.y.tile);
    const int row = (image * t.patch_height.value + y * t.y.stride) * t.phases.value * t.phase_width.value + x;
    reads.windows[i] = 16 * (t.patch.start + row * t.patch.pitch + warp.group * t.vectors.value);
  }
  reads.filter = 16 * (t.filters.start + (warp.group * t.panel_filters + warp.n + read_n(lane, 0)) * t.filters.pitch);
  reads.filter_step = 16 * (read_n(0, 1) - read_n(0, 0)) * t.filters.pitch;
  return reads;
}

typedef VECTOR_TYPE(float) Sums;
typedef VECTOR_TYPE(output_t) Results;

// Adds up the slices of K, which lie in shared memory with a row for each pixel.
WW_FUNCTION void store_tile(WW_LOCAL const char *shared, Conv c, Tiling t, Corner at, int slices,
                            WW_GLOBAL const input_t *bias, WW_GLOBAL output_t *out, WW_GLOBAL float *partials) {
  // Where a pixel's results go out one by one, neighbouring threads take neighbouring filters.
  const bool is_spread = !t.is_out_aligned && !t.is_out_by_rows;
  const int step = is_spread ? t.out_vectors : 1, slice_size = t.tile_pixels * t.out_pitch;
  SHARED_OUT(index, t.tile_pixels * t.out_vectors) {
    int outer = index;
    const int inner = take_digit(&outer, t.stores), pixel = t.is_out_by_rows ? inner : outer;
    const int n = (t.is_out_by_rows ? outer : inner) * (is_spread ? 1 : VEC_SIZE);
    const ww_u64 target = TABLE(const ww_u64, t.out_table)[pixel];
    WW_LOCAL const float *source = (WW_LOCAL const float *)shared + pixel * t.out_pitch + n;
    Sums sums = {{0}};
#pragma unroll 1
    for (int slice = 0; slice < slices; ++slice, source += slice_size) {
      Sums part;
      if (is_spread) WW_UNROLLED(e, VEC_SIZE) part.at[e] = source[e * step];
      else part = *(WW_LOCAL const Sums *)source;
      WW_UNROLLED(e, VEC_SIZE) sums.at[e] += part.at[e];
    }
    if (target == OUTSIDE || n >= at.filters) continue;
    const ww_i64 first = (ww_i64)target + n * c.out.channel, stride = step * c.out.channel;
    if (t.split_k.value > 1) {
      if (t.is_out_aligned) store_aligned((WW_GLOBAL Sums *)(partials + first), sums);
      else WW_UNROLLED(e, VEC_SIZE) if (n + e * step < at.filters) partials[first + e * stride] = sums.at[e];
      continue;
    }
    Results results;
    WW_UNROLLED(e, VEC_SIZE) results.at[e] = biased(sums.at[e], bias, c, at.filter + WW_MIN(n + e * step, at.filters - 1));
    if (t.is_out_aligned) store_aligned((WW_GLOBAL Results *)(out + first), results);
    else WW_UNROLLED(e, VEC_SIZE) if (n + e * step < at.filters) out[first + e * stride] = results.at[e];
  }
}

WW_KERNEL_SHARING(THREADS, CTAS_PER_SM)
void conv_patch(CONV_PARAMETERS(input_t), WW_ARRAY(float, partials), Tiling t) {
#if SHARED_BYTES
  WW_SHARED char shared[SHARED_BYTES] WW_ALIGNED(16);
#else
  extern __shared__ __align__(16) char shared[];
#endif
  OPEN_OPERANDS;
  WW_OPEN(partials);
  const Corner at = corner_of(c, t);
  const Warp warp = warp_of(t);
  const int lane = (ww_u32)ww_thread() % 32, slices = THREADS / 32 >> (t.warp_bits_m + t.warp_bits_n);
  const bool has_work = warp.m < t.tile_pixels && warp.n < t.panel_filters;
  fill_tables(shared, c, t, at);
  const Reads reads = reads_of(t, warp, lane);
  Accum accum = {{{0}}};
  ww_barrier();
  pdl_wait();
  if (t.triggers_early) pdl_launch_dependents();

  // With a lookahead of 1, the next chunk arrives in a second stage while this one is multiplied.
  const int chunk = t.vectors.value * LENGTH, first = at.split * t.split_channels;
  const int end = WW_MIN(first + t.split_channels, t.channels);
  int stage = 0;
#pragma unroll 1
  for (int next = first, channel = first - t.lookahead * chunk; channel < end; next += chunk, channel += chunk) {
    if (next < end)
      start_gathering(shared, stage, c, t.patch, t.filters, x + next * c.x.channel, weight + next * c.weight.channel, end - next);
    finish_gathering(t.lookahead);
    stage = t.lookahead * t.stage_size - stage;
    if (channel < first) continue;
    ww_barrier();
    const int vectors = WW_CEIL_DIV(WW_MIN(end - channel, chunk), LENGTH);
    if (has_work)
      multiply(&accum, TABLE(const char, stage), reads, TABLE(const int, t.tap_table), K_STEP * warp.slice, K_STEP * slices,
               vectors * t.taps);
    ww_barrier();
  }
  pdl_launch_dependents();

  WW_LOCAL float *const own = (WW_LOCAL float *)shared + warp.slice * t.tile_pixels * t.out_pitch + warp.group * t.panel_filters;
  WW_UNROLLED(i, THREAD_M) WW_UNROLLED(j, THREAD_N) {
    const int m = warp.m + held_m(lane, i), n = warp.n + held_n(lane, j);
    if (m < t.tile_pixels && n < t.panel_filters) own[m * t.out_pitch + n] = accum.at[i][j];
  }
  ww_barrier();
  store_tile(shared, c, t, at, slices, bias, out, partials);
}
