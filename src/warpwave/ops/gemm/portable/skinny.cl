// GEMV, and GEMM with few rows, whose time is that of reading B once.
//
// A block multiplies BLOCK_M rows of A by BLOCK_N rows of B. A thread has VEC_SIZE rows of B, and the
// LANES_K threads with the same rows split each k-tile. B goes straight to registers, in vectors along
// its contiguous axis. A passes through shared memory, so that it is read coalesced in any layout.
#include "../gemm.h"
#include "portable/vector_access.h"

#define LANES_N (BLOCK_N / VEC_SIZE)
#define LANES_K (THREADS / LANES_N)
#define STEP_K (LANES_K * VEC_SIZE)  // in a step, each thread has a square of B
#define STEPS (BLOCK_K / STEP_K)
#define A_PITCH (BLOCK_K + VEC_SIZE)
#define A_PASSES WW_CEIL_DIV(BLOCK_M * BLOCK_K, THREADS)
// The place in A's k-tile of the element with this index, counted along its contiguous axis.
#define A_ROW(index) (int)(A_K_MAJOR ? (index) / BLOCK_K : (index) % BLOCK_M)
#define A_K(index) (int)(A_K_MAJOR ? (index) % BLOCK_K : (index) / BLOCK_M)
// The reduction takes a few rows of the result at a time, through the memory that held A.
#define PASS_ROWS WW_MIN(WW_MIN(BLOCK_M, 4), THREADS / BLOCK_N)
#define PASS_RESULTS (PASS_ROWS * BLOCK_N)
#define PARTIAL_PITCH (PASS_RESULTS + VEC_SIZE)
#define SHARERS (THREADS / PASS_RESULTS)  // the threads that add up one result

typedef VECTOR_TYPE(input_t) InputVector;
typedef VECTOR_TYPE(accum_t) AccumVector;

// A line of the square that starts `k` past `corner`. What lies beyond `rows` or `depth` becomes zero.
WW_FUNCTION InputVector load_b(Gemm p, WW_GLOBAL const input_t *corner, int k, int line, int rows, int depth) {
  const input_t nothing = {0};
  const int first_n = B_K_MAJOR * line, first_k = k + !B_K_MAJOR * line;
  corner += first_n * p.b_row_stride + first_k * p.b_k_stride;
  InputVector vector;
  WW_UNROLLED(e, VEC_SIZE) vector.at[e] = nothing;
  if (B_ACCESS == ALIGNED) {
    if (first_n < rows && first_k < depth) vector = *(WW_GLOBAL const InputVector *)corner;
  } else {
    WW_UNROLLED(e, VEC_SIZE) if (first_n + !B_K_MAJOR * e < rows && first_k + B_K_MAJOR * e < depth)
      vector.at[e] = corner[e * (B_K_MAJOR ? p.b_k_stride : p.b_row_stride)];
  }
  return vector;
}

WW_KERNEL_SHARING(THREADS, 2) void gemm_skinny(GEMM_PARAMETERS) {
  WW_SHARED accum_t buffer[WW_MAX(BLOCK_M * A_PITCH, LANES_K * PARTIAL_PITCH)] WW_ALIGNED(16);
  WW_SHARED accum_t sums[BLOCK_M / PASS_ROWS][THREADS];
  const Tile tile = tile_of_block(shape, BLOCK_M, BLOCK_N);
  OPEN_GEMM(p, tile.job);
  const ww_u32 thread = ww_thread();
  const int lane_k = B_K_MAJOR ? thread % LANES_K : thread / LANES_N;
  const int column = (B_K_MAJOR ? thread / LANES_K : thread % LANES_N) * VEC_SIZE;
  if (B_ACCESS != SCATTERED && B_K_MAJOR) p.b_k_stride = 1;
  if (B_ACCESS != SCATTERED && !B_K_MAJOR) p.b_row_stride = 1;
  WW_GLOBAL const input_t *own_b = p.b + (tile.n + column) * p.b_row_stride + lane_k * VEC_SIZE * p.b_k_stride;
  WW_GLOBAL const input_t *own_a = p.a + (tile.m + A_ROW(thread)) * p.a_row_stride + A_K(thread) * p.a_k_stride;
#define EACH_A WW_UNROLLED(pass, A_PASSES) if (BLOCK_M * BLOCK_K >= THREADS || thread < BLOCK_M * BLOCK_K)
  accum_t accum[BLOCK_M][VEC_SIZE];
  WW_UNROLLED(i, BLOCK_M) WW_UNROLLED(j, VEC_SIZE) accum[i][j] = zero();
  begin_mainloop(shape);

#pragma unroll 1
  for (int depth = p.K; depth > 0; depth -= BLOCK_K) {
    input_t a_values[A_PASSES];
    InputVector squares[STEPS][VEC_SIZE];
    WW_UNROLLED(step, STEPS) WW_UNROLLED(line, VEC_SIZE)
      squares[step][line] = load_b(p, own_b, step * STEP_K, line, p.N - tile.n - column, depth - lane_k * VEC_SIZE);
    EACH_A {
      const int m = A_ROW(pass * THREADS), k = A_K(pass * THREADS);
      const input_t nothing = {0};
      const bool is_inside = m < p.M - tile.m - A_ROW(thread) && k < depth - A_K(thread);
      a_values[pass] = is_inside ? own_a[m * p.a_row_stride + k * p.a_k_stride] : nothing;
    }
    own_a += BLOCK_K * p.a_k_stride, own_b += BLOCK_K * p.b_k_stride;
    ww_barrier();
    EACH_A buffer[(A_ROW(thread) + A_ROW(pass * THREADS)) * A_PITCH + A_K(thread) + A_K(pass * THREADS)] =
        conjugate_if(CONJUGATE_A, WW_WIDEN(INPUT, a_values[pass]));
    ww_barrier();
    WW_UNROLLED(step, STEPS) WW_UNROLLED(i, BLOCK_M) {
      const AccumVector row = ((WW_LOCAL const AccumVector *)(buffer + i * A_PITCH + step * STEP_K))[lane_k];
      WW_UNROLLED(e, VEC_SIZE) WW_UNROLLED(j, VEC_SIZE) {
        const input_t stored = B_K_MAJOR ? squares[step][j].at[e] : squares[step][e].at[j];
        accum[i][j] = multiply_add(accum[i][j], row.at[e], conjugate_if(CONJUGATE_B, WW_WIDEN(INPUT, stored)));
      }
    }
  }
  end_mainloop(shape);

  WW_UNROLLED(pass, BLOCK_M / PASS_ROWS) {
    ww_barrier();
    WW_UNROLLED(i, PASS_ROWS) {
      AccumVector partial;
      WW_UNROLLED(j, VEC_SIZE) partial.at[j] = accum[pass * PASS_ROWS + i][j];
      *(WW_LOCAL AccumVector *)(buffer + lane_k * PARTIAL_PITCH + i * BLOCK_N + column) = partial;
    }
    ww_barrier();
    accum_t sum = zero();
    WW_UNROLLED(i, LANES_K / SHARERS)
      sum = add(sum, buffer[(i * SHARERS + thread / PASS_RESULTS) * PARTIAL_PITCH + thread % PASS_RESULTS]);
    sums[pass][thread] = sum;
  }
  ww_barrier();
  for (ww_u32 result = thread; result < BLOCK_M * BLOCK_N; result += THREADS) {
    accum_t sum = zero();
    WW_UNROLLED(i, SHARERS) sum = add(sum, sums[result / PASS_RESULTS][i * PASS_RESULTS + result % PASS_RESULTS]);
    store(p, tile.m + result / BLOCK_N, tile.n + result % BLOCK_N, sum);
  }
}
