// Brings slices of TILE_K columns of both operands, in any layout, through registers into shared
// memory. Reads THREADS, the tile's sides, PACKET, and each operand's _ALONG_K and _ACCESS.
#pragma once
#include "../gemm.h"

// The values of X_ACCESS and WEIGHT_ACCESS: what is known of the elements of a packet.
#define SCATTERED 0
#define ADJACENT 1
#define ALIGNED 2

#define VECTOR_OF(type, length) struct WW_ALIGNED(length * sizeof(type)) { type at[length]; }
typedef VECTOR_OF(input_t, PACKET) Packet;
typedef VECTOR_OF(sum_t, PACKET) WidePacket;

// Shared memory holds a slice column by column. Packets that lie along K are transposed on their
// way in, and there a gap of 16 bytes spreads them over the banks.
#define PITCH(rows, along_k) (rows + along_k * 16 / (int)sizeof(sum_t))
#define X_PITCH PITCH(TILE_M, X_ALONG_K)
#define WEIGHT_PITCH PITCH(TILE_N, WEIGHT_ALONG_K)
#define PACKETS(rows) (rows * TILE_K / PACKET)
#define PASSES(rows) WW_CEIL_DIV(PACKETS(rows), THREADS)

// What the compiler knows of an operand, and its strides.
typedef struct { int rows, along_k, access, is_conjugate; ww_i64 pitch, step; } Side;

WW_FUNCTION Side side_of(int rows, int along_k, int access, int is_conjugate, ww_i64 pitch,
                         ww_i64 step) {
  const Side side = {rows, along_k, access, is_conjugate, access && !along_k ? 1 : pitch,
                     access && along_k ? 1 : step};
  return side;
}

// One packet of every slice, which one thread brings in.
typedef struct {
  WW_GLOBAL const input_t *source;
  int row, k;
  int inside;  // its elements that lie within the operand's rows
  Packet packet;
} Courier;

WW_FUNCTION void assign(Courier *c, Side side, int pass, WW_GLOBAL const input_t *operand,
                        int first_row, int end_row) {
  const ww_u32 line = (side.along_k ? TILE_K : side.rows) / PACKET;
  const ww_u32 thread = ww_thread(), index = (pass * THREADS + thread) % PACKETS(side.rows);
  // Passes that cover whole lines differ by a constant. Left to find that out, NVRTC 13.0 drops a
  // mask from the address in shared memory.
  const bool is_regular = THREADS % line == 0 && (pass + 1) * THREADS <= PACKETS(side.rows);
  const int major = is_regular ? thread / line + pass * (THREADS / line) : index / line;
  const int minor = (is_regular ? thread : index) % line * PACKET;
  c->row = side.along_k ? major : minor;
  c->k = side.along_k ? minor : major;
  const int last = end_row - (!side.along_k && side.access == ALIGNED ? PACKET : 1);
  const int row = WW_MIN(first_row + c->row, last);
  c->inside = side.along_k || side.access == ALIGNED ? PACKET : end_row - row;
  c->source = operand + row * side.pitch + c->k * side.step;
}

WW_FUNCTION void fetch_last(Courier *c, Side side, int first_k, int K) {
  const input_t nothing = {0};
  WW_UNROLLED(e, PACKET) {
    const int k = first_k + side.along_k * e;
    const ww_i64 offset = k * side.step + !side.along_k * e * side.pitch;
    c->packet.at[e] = e < c->inside && c->k + k < K ? c->source[offset] : nothing;
  }
}

WW_FUNCTION void fetch_next(Courier *c, Side side) {
  if (side.access == ALIGNED) {
    c->packet = *(WW_GLOBAL const Packet *)c->source;
  } else {
    WW_UNROLLED(e, PACKET)
      if (e < c->inside) c->packet.at[e] = c->source[e * (side.along_k ? side.step : side.pitch)];
  }
  c->source += TILE_K * side.step;
}

WW_FUNCTION void deliver(const Courier *c, Side side, int pass, WW_LOCAL sum_t *slice) {
  if ((pass + 1) * THREADS > PACKETS(side.rows) && pass * THREADS + ww_thread() >= PACKETS(side.rows))
    return;
  const int pitch = PITCH(side.rows, side.along_k);
  WidePacket wide;
  WW_UNROLLED(e, PACKET) wide.at[e] = conjugate_if(side.is_conjugate, WW_WIDEN(INPUT, c->packet.at[e]));
  if (side.along_k) {
    WW_UNROLLED(e, PACKET) slice[(c->k + e) * pitch + c->row] = wide.at[e];
  } else {
    *(WW_LOCAL WidePacket *)(slice + c->k * pitch + c->row) = wide;
  }
}

#define X_SIZE (TILE_K * X_PITCH)
#define BUFFER_SIZE (X_SIZE + TILE_K * WEIGHT_PITCH)
#define EACH_X WW_UNROLLED(pass, PASSES(TILE_M))
#define EACH_WEIGHT WW_UNROLLED(pass, PASSES(TILE_N))
// A barrier follows. Loads that came after it, the compiler would put off until their first use.
#define DELIVER_AND_FETCH(slice, is_more)                             \
  EACH_X deliver(&xs[pass], left, pass, slice);                       \
  EACH_WEIGHT deliver(&weights[pass], right, pass, slice + X_SIZE);   \
  if (is_more) {                                                      \
    EACH_X fetch_next(&xs[pass], left);                               \
    EACH_WEIGHT fetch_next(&weights[pass], right);                    \
  }

// Declares the couriers of `tile` in `p`, and the count of the `whole_slices` that are yet to come.
#define DELIVER_LAST_SLICE(slice) \
  const Side left = side_of(TILE_M, X_ALONG_K, X_ACCESS, CONJUGATE_X, p.x_pitch, p.x_step); \
  const Side right = side_of(TILE_N, WEIGHT_ALONG_K, WEIGHT_ACCESS, CONJUGATE_WEIGHT, \
                             p.weight_pitch, p.weight_step); \
  const int whole_slices = WW_MAX(p.K - 1, 0) / TILE_K; \
  Courier xs[PASSES(TILE_M)], weights[PASSES(TILE_N)]; \
  EACH_X assign(&xs[pass], left, pass, p.x, tile.m, p.M); \
  EACH_WEIGHT assign(&weights[pass], right, pass, p.weight, tile.n, p.N); \
  EACH_X fetch_last(&xs[pass], left, whole_slices * TILE_K, p.K); \
  EACH_WEIGHT fetch_last(&weights[pass], right, whole_slices * TILE_K, p.K); \
  DELIVER_AND_FETCH(slice, whole_slices > 0)
