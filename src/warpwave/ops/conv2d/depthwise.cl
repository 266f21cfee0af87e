// Depthwise convolution, in which each channel has one filter of its own.
//
// A thread computes ROWS by PIXELS results for VEC_SIZE channels. It issues all its loads at once, and
// widens each value once for all the windows that hold it. With CHANNELS_LAST, neighbouring threads have
// neighbouring channels, and the block turns their filters round in shared memory.
#include "conv.h"
#include "digits.h"
#include "portable/vector_access.h"

#define THREADS 128
#define TAPS (WINDOW_Y * WINDOW_X)
#define SPAN_Y ((ROWS - 1) * STRIDE_Y + (WINDOW_Y - 1) * DILATION_Y + 1)
#define SPAN_X ((PIXELS - 1) * STRIDE_X + (WINDOW_X - 1) * DILATION_X + 1)
#define IS_STAGED (CHANNELS_LAST && TAPS > 1)

// With CHANNELS_LAST, a block has `lanes` vectors of channels of `block_tiles` tiles.
typedef struct { Radix tiles_x, tiles_y, channels, lanes; int block_tiles; } Tiling;

typedef VECTOR_TYPE(input_t) Vector;
typedef VECTOR_TYPE(float) Weights;

#define PER_WORD (4 / (int)sizeof(input_t))
#define IS_BFLOAT16_bfloat16 1
#define IS_BFLOAT16_float16 0
#define IS_BFLOAT16_float32 0
typedef struct WW_ALIGNED(WW_MAX(sizeof(Vector), 4)) { ww_u32 at[(sizeof(Vector) + 3) / 4]; } Loaded;

WW_FUNCTION Loaded load_words(WW_GLOBAL const input_t *source, ww_i64 stride) {
  if (X_ACCESS == ALIGNED && sizeof(Vector) >= 4) return *(WW_GLOBAL const Loaded *)source;
  Loaded loaded = {{0}};
  WW_UNROLLED(e, VEC_SIZE) {
    const input_t value = source[e * STEP(X_ACCESS, stride)];
    loaded.at[e / PER_WORD] |= PER_WORD == 1 ? ww_bits((float)value) : (ww_u32)value << e % 2 * 16;
  }
  return loaded;
}

WW_FUNCTION float widened(ww_u32 word, int upper) {
  if (PER_WORD == 1) return ww_float(word);
  if (WW_PASTE(IS_BFLOAT16_, INPUT)) return ww_float(upper ? word & 0xffff0000 : word << 16);
  return ww_widen_float16((ww_u16)(word >> 16 * upper));
}

// Keeps the compiler from turning a mask back into a condition.
WW_FUNCTION ww_u32 opaque(ww_u32 word) {
#ifdef __CUDA_ARCH__
  asm("" : "+r"(word));
#endif
  return word;
}

// In bytes, which saves a shift for each address.
#define AT(type, plane, strides, y_, x_) \
  ((WW_GLOBAL type *)((WW_GLOBAL char *)plane + y_ * (strides.y * (int)sizeof(type)) + x_ * (strides.x * (int)sizeof(type))))

WW_FUNCTION ww_u32 clamped(int at, int size) { return WW_MIN((ww_u32)at, (ww_u32)size - 1); }
WW_FUNCTION ww_u32 mask(int at, int size) { return opaque((ww_u32)at < (ww_u32)size ? ~0u : 0); }

WW_KERNEL(THREADS) void conv_depthwise(CONV_PARAMETERS(input_t), Tiling t) {
  // The extra vector spreads the transposing writes over the banks.
  WW_SHARED Weights staged[IS_STAGED ? TAPS : 1][MAX_LANES + 1];
  OPEN_OPERANDS;
  int tile = ww_block(), first_channel = 0, lane = 0, in_block = ww_thread();
  if (CHANNELS_LAST) {
    first_channel = take_digit(&tile, t.channels) * t.lanes.value * VEC_SIZE;
    lane = take_digit(&in_block, t.lanes);
  }
  tile = tile * t.block_tiles + in_block;
  const int column = take_digit(&tile, t.tiles_x) * PIXELS, row = take_digit(&tile, t.tiles_y) * ROWS;
  const int channel = CHANNELS_LAST ? first_channel + lane * VEC_SIZE : take_digit(&tile, t.channels);
  const bool is_active = in_block < t.block_tiles && tile < c.images && channel < c.groups;
  const int top = row * STRIDE_Y - c.top, left = column * STRIDE_X - c.left;
  if (is_active) x += OFFSET(c.x, tile, channel, 0, 0);
  out += OFFSET(c.out, tile, channel, row, column);
  pdl_wait();
  pdl_launch_dependents();
  if (!IS_STAGED && !is_active) return;

  input_t fetched[IS_STAGED ? WW_CEIL_DIV(MAX_LANES * VEC_SIZE * TAPS, THREADS) : 1];
  Vector own[IS_STAGED ? 1 : TAPS];
  const int block_weights = WW_MIN(t.lanes.value * VEC_SIZE, c.groups - first_channel) * TAPS;
#define EACH_STAGED WW_UNROLLED(pass, WW_CEIL_DIV(MAX_LANES * VEC_SIZE * TAPS, THREADS))
  if (IS_STAGED) EACH_STAGED {
    const ww_u32 index = clamped(pass * THREADS + ww_thread(), block_weights), tap = index % TAPS;
    const ww_i64 at = DENSE_WEIGHTS ? (ww_i64)first_channel * TAPS + index
                                    : OFFSET(c.weight, first_channel + index / TAPS, 0, tap / WINDOW_X, tap % WINDOW_X);
    fetched[pass] = weight[at];
  }
  else WW_UNROLLED(tap, TAPS) WW_UNROLLED(e, VEC_SIZE)
    own[tap].at[e] = DENSE_WEIGHTS ? weight[(ww_i64)channel * TAPS + (e * TAPS + tap)]
                                   : weight[OFFSET(c.weight, channel + e, 0, tap / WINDOW_X, tap % WINDOW_X)];

  // Each load is clamped to the image and masked later, as a condition would become a branch, behind
  // which the next loads wait. The compiler drops those of pixels that lie between the windows.
  Loaded values[SPAN_Y][SPAN_X];
  WW_UNROLLED(i, SPAN_Y) WW_UNROLLED(j, SPAN_X)
    values[i][j] = load_words(AT(const input_t, x, c.x, clamped(top + i, c.height), clamped(left + j, c.width)), c.x.channel);
  if (IS_STAGED) {
    EACH_STAGED {
      const ww_u32 index = pass * THREADS + ww_thread();
      if (index < MAX_LANES * VEC_SIZE * TAPS)
        staged[index % TAPS][index / TAPS / VEC_SIZE].at[index / TAPS % VEC_SIZE] = WW_WIDEN(INPUT, fetched[pass]);
    }
    ww_barrier();
    if (!is_active) return;
  }

  float accum[ROWS][PIXELS][VEC_SIZE];
  WW_UNROLLED(r, ROWS) WW_UNROLLED(p, PIXELS) WW_UNROLLED(e, VEC_SIZE) accum[r][p][e] = 0;
  WW_UNROLLED(i, WINDOW_Y) WW_UNROLLED(j, WINDOW_X) {
    Weights weights;
    if (IS_STAGED) weights = staged[i * WINDOW_X + j][lane];
    else WW_UNROLLED(e, VEC_SIZE) weights.at[e] = WW_WIDEN(INPUT, own[i * WINDOW_X + j].at[e]);
    WW_UNROLLED(r, ROWS) WW_UNROLLED(p, PIXELS) WW_UNROLLED(e, VEC_SIZE) {
      const int y = r * STRIDE_Y + i * DILATION_Y, at = p * STRIDE_X + j * DILATION_X;
      const ww_u32 word = values[y][at].at[e / PER_WORD] & mask(top + y, c.height) & mask(left + at, c.width);
      accum[r][p][e] = ww_fma(widened(word, e % PER_WORD), weights.at[e], accum[r][p][e]);
    }
  }
  Vector results[ROWS][PIXELS];
  WW_UNROLLED(r, ROWS) WW_UNROLLED(p, PIXELS) WW_UNROLLED(e, VEC_SIZE)
    results[r][p].at[e] = biased(accum[r][p][e], bias, c, channel + e);
  WW_UNROLLED(r, ROWS) WW_UNROLLED(p, PIXELS) if ((row + r < c.out_height) & (column + p < c.out_width))
    STORE_VECTOR(Vector, results[r][p], OUT_ACCESS, AT(output_t, out, c.out, r, p), c.out.channel);
}
