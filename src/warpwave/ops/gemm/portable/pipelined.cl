// The sixth rung, and the fast SGEMM: register tiles, fed by vector loads in a software pipeline.
//
// A block computes BLOCK_M x BLOCK_N results, and each thread THREAD_M x THREAD_N of them, in
// vectors that one load from shared memory covers. While one k-tile of BLOCK_K columns is
// multiplied, the next is loaded into registers, VEC_SIZE elements at a time, and from there
// stored into the other of the STAGES buffers in shared memory.
//
// No load in the mainloop checks an edge. Rows beyond one repeat the last row and are never stored,
// and the residue of K is multiplied first, before the mainloop.
#define THREADS_M (BLOCK_M / THREAD_M)
#define THREADS_N (BLOCK_N / THREAD_N)
#define THREADS (THREADS_M * THREADS_N)
// From a thread's first row to its i-th.
#define ROW_OFFSET(i) (i / VECTOR_M * THREADS_M * VECTOR_M + i % VECTOR_M)
#include "tile_loader.h"

typedef VECTOR_OF(accum_t, VECTOR_M) VectorM;
typedef VECTOR_OF(accum_t, VECTOR_N) VectorN;
typedef VECTOR_OF(output_t, VECTOR_N) OutputVector;

// A thread's elements of A and B for one k.
typedef struct { VectorM a[THREAD_M / VECTOR_M]; VectorN b[THREAD_N / VECTOR_N]; } Fragments;

WW_FUNCTION void read_fragments(Fragments *f, WW_LOCAL const accum_t *a, WW_LOCAL const accum_t *b) {
  WW_UNROLLED(i, THREAD_M / VECTOR_M) f->a[i] = ((WW_LOCAL const VectorM *)a)[i * THREADS_M];
  WW_UNROLLED(j, THREAD_N / VECTOR_N) f->b[j] = ((WW_LOCAL const VectorN *)b)[j * THREADS_N];
}

WW_KERNEL_SHARING(THREADS, CTAS_PER_SM) void gemm_pipelined(GEMM_PARAMETERS) {
  WW_SHARED accum_t stages[STAGES * STAGE_SIZE] WW_ALIGNED(16);
  const Tile tile = tile_of_block(shape, BLOCK_M, BLOCK_N);
  OPEN_GEMM(p, tile.job);
  // Threads pair up down and across, since NVIDIA serves two neighbours' equal reads as one.
  const ww_u32 thread = ww_thread();
  const int row = (thread % 2 + thread / (2 * THREADS_N) * 2) * VECTOR_M;
  const int column = thread / 2 % THREADS_N * VECTOR_N;

  begin_mainloop(shape);
  LOAD_RESIDUE_TILE(stages);
  ww_barrier();

  accum_t accum[THREAD_M][THREAD_N];
  WW_UNROLLED(i, THREAD_M) WW_UNROLLED(j, THREAD_N) accum[i][j] = zero();
  Fragments fragments[2];
  WW_LOCAL accum_t *k_tile = stages;
  WW_LOCAL const accum_t *own_a = stages + row, *own_b = stages + A_SIZE + column;
  read_fragments(&fragments[0], own_a, own_b);
  int to_other = (STAGES - 1) * STAGE_SIZE;
#pragma unroll 1
  for (int remaining = whole_k_tiles; remaining >= 0; --remaining) {
    WW_UNROLLED(k, BLOCK_K) {
      // The last k's fragments are in registers, so its FMAs hide the change of stages.
      // The very last change stores old vectors, which nobody uses.
      if (k == BLOCK_K - 1) {
        if (STAGES == 1) ww_barrier();
        k_tile += to_other, own_a += to_other, own_b += to_other, to_other = -to_other;
        STORE_AND_LOAD(k_tile, remaining > 1);
        ww_barrier();
      }
      const int next = (k + 1) % BLOCK_K;
      read_fragments(&fragments[next % 2], own_a + next * A_PITCH, own_b + next * B_PITCH);
      WW_UNROLLED(i, THREAD_M) WW_UNROLLED(step, THREAD_N) {
        const int j = i % 2 ? THREAD_N - 1 - step : step;  // back and forth reuses a register
        accum[i][j] = multiply_add(accum[i][j], fragments[k % 2].a[i / VECTOR_M].at[i % VECTOR_M],
                                   fragments[k % 2].b[j / VECTOR_N].at[j % VECTOR_N]);
      }
    }
  }
  end_mainloop(shape);

#if VECTOR_STORES || VECTOR_N == 1 || THREADS_M * BLOCK_N > STAGES * BLOCK_K * (BLOCK_M + BLOCK_N)
  WW_UNROLLED(i, THREAD_M) WW_UNROLLED(j, THREAD_N / VECTOR_N) {
    const int m = tile.m + row + ROW_OFFSET(i), n = tile.n + column + j * THREADS_N * VECTOR_N;
    if (!VECTOR_STORES) {
      WW_UNROLLED(e, VECTOR_N) store(p, m, n + e, accum[i][j * VECTOR_N + e]);
    } else if (m < p.M && n < p.N) {
      OutputVector results;
      WW_UNROLLED(e, VECTOR_N) results.at[e] = finished(p, m, n + e, accum[i][j * VECTOR_N + e]);
      *(WW_GLOBAL OutputVector *)(out_row(p, m) + n) = results;
    }
  }
#else
  // Each thread's own elements are a vector apart, so its stores would each touch every sector of a
  // row. One row of every thread at a time passes through shared memory, which coalesces them.
  WW_UNROLLED(i, THREAD_M) {
    ww_barrier();
    WW_UNROLLED(j, THREAD_N / VECTOR_N) {
      VectorN own;
      WW_UNROLLED(e, VECTOR_N) own.at[e] = accum[i][j * VECTOR_N + e];
      ((WW_LOCAL VectorN *)(stages + row / VECTOR_M * BLOCK_N + column))[j * THREADS_N] = own;
    }
    ww_barrier();
    WW_UNROLLED(j, THREAD_N) {
      const ww_u32 index = j * THREADS + thread;
      store(p, tile.m + index / BLOCK_N * VECTOR_M + ROW_OFFSET(i), tile.n + index % BLOCK_N, stages[index]);
    }
  }
#endif
}
