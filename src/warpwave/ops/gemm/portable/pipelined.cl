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
#define DOWN (TILE_M / THREAD_M)
#define ACROSS (TILE_N / THREAD_N)
#define THREADS (DOWN * ACROSS)
#include "tile_loader.h"

typedef VECTOR_OF(sum_t, RUN_M) RunM;
typedef VECTOR_OF(sum_t, RUN_N) RunN;
typedef VECTOR_OF(output_t, RUN_N) OutputRun;

// A thread's factors for one column of K.
typedef struct { RunM x[THREAD_M / RUN_M]; RunN weight[THREAD_N / RUN_N]; } Factors;

WW_FUNCTION void read_factors(Factors *f, WW_LOCAL const sum_t *x, WW_LOCAL const sum_t *weight) {
  WW_UNROLLED(i, THREAD_M / RUN_M) f->x[i] = ((WW_LOCAL const RunM *)x)[i * DOWN];
  WW_UNROLLED(j, THREAD_N / RUN_N) f->weight[j] = ((WW_LOCAL const RunN *)weight)[j * ACROSS];
}

WW_KERNEL_SHARING(THREADS, CTAS_PER_SM) void product_pipelined(PRODUCT_PARAMETERS) {
  WW_SHARED sum_t buffers[BUFFERS * BUFFER_SIZE] WW_ALIGNED(16);
  const Tile tile = tile_of_block(shape, TILE_M, TILE_N);
  OPEN_PRODUCT(p, tile.job);
  // Threads pair up down and across, since NVIDIA serves two neighbours' equal reads as one.
  const ww_u32 thread = ww_thread();
  const int row = (thread % 2 + thread / (2 * ACROSS) * 2) * RUN_M;
  const int column = thread / 2 % ACROSS * RUN_N;

  DELIVER_LAST_SLICE(buffers);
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
