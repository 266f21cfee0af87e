// The sixth rung, and the fast kernel for float32: register tiles, fed by vector loads that run
// ahead of the products.
//
// A block computes TILE_M x TILE_N results, and each thread THREAD_M x THREAD_N of them, in runs
// that one load from shared memory covers. While one slice of TILE_K columns is multiplied, the
// next travels from global memory into registers, in packets of PACKET elements, and from there
// into the other of BUFFERS buffers.
//
// No load in the loop checks an edge. Rows beyond one repeat the last row and are never stored,
// and the slice that K leaves unfilled goes first, before the loop.
#include "product.h"

#define DOWN (TILE_M / THREAD_M)
#define ACROSS (TILE_N / THREAD_N)
#define THREADS (DOWN * ACROSS)

// The values of X_ACCESS and WEIGHT_ACCESS: what is known of the elements of a packet.
#define SCATTERED 0
#define ADJACENT 1
#define ALIGNED 2

#define VECTOR_OF(type, length) struct WW_ALIGNED(length * sizeof(type)) { type at[length]; }
typedef VECTOR_OF(input_t, PACKET) Packet;
typedef VECTOR_OF(sum_t, PACKET) WidePacket;
typedef VECTOR_OF(sum_t, RUN_M) RunM;
typedef VECTOR_OF(sum_t, RUN_N) RunN;
typedef VECTOR_OF(output_t, RUN_N) OutputRun;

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

// A thread's factors for one column of K.
typedef struct { RunM x[THREAD_M / RUN_M]; RunN weight[THREAD_N / RUN_N]; } Factors;

WW_FUNCTION void read_factors(Factors *f, WW_LOCAL const sum_t *x, WW_LOCAL const sum_t *weight) {
  WW_UNROLLED(i, THREAD_M / RUN_M) f->x[i] = ((WW_LOCAL const RunM *)x)[i * DOWN];
  WW_UNROLLED(j, THREAD_N / RUN_N) f->weight[j] = ((WW_LOCAL const RunN *)weight)[j * ACROSS];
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

WW_KERNEL_SHARING(THREADS, BLOCKS_PER_UNIT) void product_pipelined(PRODUCT_PARAMETERS) {
  WW_SHARED sum_t buffers[BUFFERS * BUFFER_SIZE] WW_ALIGNED(16);
  const Tile tile = tile_of_block(shape, TILE_M, TILE_N);
  OPEN_PRODUCT(p, tile.job);
  const Side left = side_of(TILE_M, X_ALONG_K, X_ACCESS, CONJUGATE_X, p.x_pitch, p.x_step);
  const Side right = side_of(TILE_N, WEIGHT_ALONG_K, WEIGHT_ACCESS, CONJUGATE_WEIGHT,
                             p.weight_pitch, p.weight_step);
  // Threads pair up down and across, since NVIDIA serves two neighbours' equal reads as one.
  const ww_u32 thread = ww_thread();
  const int row = (thread % 2 + thread / (2 * ACROSS) * 2) * RUN_M;
  const int column = thread / 2 % ACROSS * RUN_N;

  const int whole_slices = WW_MAX(p.K - 1, 0) / TILE_K;
  Courier xs[PASSES(TILE_M)], weights[PASSES(TILE_N)];
  EACH_X assign(&xs[pass], left, pass, p.x, tile.m, p.M);
  EACH_WEIGHT assign(&weights[pass], right, pass, p.weight, tile.n, p.N);
  EACH_X fetch_last(&xs[pass], left, whole_slices * TILE_K, p.K);
  EACH_WEIGHT fetch_last(&weights[pass], right, whole_slices * TILE_K, p.K);
  DELIVER_AND_FETCH(buffers, whole_slices > 0);
  ww_barrier();

  sum_t sums[THREAD_M][THREAD_N];
  WW_UNROLLED(i, THREAD_M) WW_UNROLLED(j, THREAD_N) sums[i][j] = zero();
  Factors factors[2];
  WW_LOCAL sum_t *slice = buffers;
  WW_LOCAL const sum_t *own_x = buffers + row, *own_weights = buffers + X_SIZE + column;
  read_factors(&factors[0], own_x, own_weights);
  int to_other = (BUFFERS - 1) * BUFFER_SIZE;
#pragma unroll 1
  for (int remaining = whole_slices; remaining >= 0; --remaining) {
    WW_UNROLLED(k, TILE_K) {
      // The last column's factors are in registers, so its products hide the change of slices.
      // The very last change delivers old packets, which nobody uses.
      if (k == TILE_K - 1) {
        if (BUFFERS == 1) ww_barrier();
        slice += to_other, own_x += to_other, own_weights += to_other, to_other = -to_other;
        DELIVER_AND_FETCH(slice, remaining > 1);
        ww_barrier();
      }
      const int next = (k + 1) % TILE_K;
      read_factors(&factors[next % 2], own_x + next * X_PITCH, own_weights + next * WEIGHT_PITCH);
      WW_UNROLLED(i, THREAD_M) WW_UNROLLED(step, THREAD_N) {
        const int j = i % 2 ? THREAD_N - 1 - step : step;  // back and forth reuses a register
        sums[i][j] = add_product(sums[i][j], factors[k % 2].x[i / RUN_M].at[i % RUN_M],
                                 factors[k % 2].weight[j / RUN_N].at[j % RUN_N]);
      }
    }
  }

  WW_UNROLLED(i, THREAD_M) WW_UNROLLED(j, THREAD_N / RUN_N) {
    const int m = tile.m + row + i / RUN_M * DOWN * RUN_M + i % RUN_M;
    const int n = tile.n + column + j * ACROSS * RUN_N;
    if (!WHOLE_RUNS) {
      WW_UNROLLED(e, RUN_N) store(p, m, n + e, sums[i][j * RUN_N + e]);
    } else if (m < p.M && n < p.N) {
      OutputRun run;
      WW_UNROLLED(e, RUN_N) run.at[e] = finished(p, m, n + e, sums[i][j * RUN_N + e]);
      *(WW_GLOBAL OutputRun *)(p.out + m * p.out_pitch + n) = run;
    }
  }
}
