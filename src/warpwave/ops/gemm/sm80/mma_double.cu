// DGEMM and ZGEMM on the FP64 tensor cores of sm_80 and newer.
//
// A block computes BLOCK_M x BLOCK_N results, and its WARPS_M x WARPS_N warps a rectangle each.
// K-tiles of BLOCK_K columns pass through STAGES pipeline stages, laid out as in global memory.
// Fragments reach the registers one MMA row ahead of their use, across the change of k-tiles too.
//
// A complex GEMM is a real one: A becomes [re, -im; im, re] and B [re, im], so one instruction
// yields the real parts of 8 rows in its upper half and the imaginary parts in its lower half.
#include "../gemm.h"
#include "ptx/async_copy.h"

constexpr int THREADS = 32 * WARPS_M * WARPS_N;
constexpr int WARP_M = BLOCK_M / WARPS_M, WARP_N = BLOCK_N / WARPS_N;
constexpr int MMA_M = COMPLEX ? 8 : 16, MMA_N = 8, MMA_K = COMPLEX ? 4 : 8;
constexpr int MMAS_M = WARP_M / MMA_M, MMAS = BLOCK_K / MMA_K * MMAS_M;

// accum (16x8) += A (16x8) * B (8x8) transposed. Lane 4g + t holds
//   a[0], b[0]: row g, column t     a[2], b[1]: column t + 4     a[1], a[3]: those in row g + 8
//   accum[0], accum[1]: row g, columns 2t and 2t + 1         accum[2], accum[3]: in row g + 8
WW_FUNCTION void mma_sync(double (&accum)[4], const double (&frag_a)[4], const double (&frag_b)[2]) {
#if __CUDA_ARCH__ >= 900
  asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5, %6, %7},"
      " {%8, %9}, {%0, %1, %2, %3};"
      : "+d"(accum[0]), "+d"(accum[1]), "+d"(accum[2]), "+d"(accum[3])
      : "d"(frag_a[0]), "d"(frag_a[1]), "d"(frag_a[2]), "d"(frag_a[3]), "d"(frag_b[0]), "d"(frag_b[1]));
#else
  WW_UNROLLED(i, 4)
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+d"(accum[i % 2 * 2]), "+d"(accum[i % 2 * 2 + 1]) : "d"(frag_a[i]), "d"(frag_b[i / 2]));
#endif
}

// Negation by an integer instruction, which leaves the FP64 units to the MMAs.
WW_FUNCTION double negated_if(bool wanted, double value) {
  return wanted ? __hiloint2double(__double2hiint(value) ^ 0x80000000, __double2loint(value)) : value;
}

// One operand's k-tile. It is copied in vectors of VEC_SIZE elements, along K if K_MAJOR.
template <int ROWS, bool K_MAJOR, int VEC_SIZE> struct KTile {
  static constexpr int LINE = K_MAJOR ? BLOCK_K : ROWS, LINES = K_MAJOR ? ROWS : BLOCK_K;
  // With this padding the lanes that are served together read different banks.
  static constexpr int PITCH = LINE + (COMPLEX && !K_MAJOR ? 2 : 4);
  accum_t elements[LINES * PITCH];

  __device__ const accum_t &at(int row, int k) const {
    return elements[K_MAJOR ? row * PITCH + k : k * PITCH + row];
  }

  // What lies beyond `rows` or `depth` becomes zero, and is not read.
  __device__ __forceinline__ void copy(const accum_t *corner, ww_i64 row_stride, ww_i64 step, int rows,
                                       int depth) {
    constexpr int PER_LINE = LINE / VEC_SIZE, COUNT = LINES * PER_LINE;
    constexpr bool KEEPS_PLACE = THREADS % PER_LINE == 0;
    const ww_i64 line_stride = K_MAJOR ? row_stride : step;
    const ww_i64 stride = VEC_SIZE > 1 ? 1 : K_MAJOR ? step : row_stride;
    const int lines = K_MAJOR ? rows : depth, length = K_MAJOR ? depth : rows;
    WW_UNROLLED(pass, WW_CEIL_DIV(COUNT, THREADS)) {
      const ww_u32 index = threadIdx.x + (KEEPS_PLACE ? 0 : pass * THREADS);
      const int line = index / PER_LINE + (KEEPS_PLACE ? pass * THREADS / PER_LINE : 0);
      const int along = index % PER_LINE * VEC_SIZE;
      const int count = line < lines ? min(max(length - along, 0), VEC_SIZE) : 0;
      if ((pass + 1) * THREADS <= COUNT || line < LINES)
        cp_async<VEC_SIZE * sizeof(accum_t)>(shared_address(elements + line * PITCH + along),
                                             corner + along * stride + line * line_stride,
                                           count * sizeof(accum_t));
    }
  }
};

struct Stage {
  KTile<BLOCK_M, A_K_MAJOR, A_VECTOR> a;
  KTile<BLOCK_N, B_K_MAJOR, B_VECTOR> b;

  // The row and column are this lane's first.
  __device__ __forceinline__ void read_a(double (&frag_a)[4], int row, int k) const {
#if COMPLEX
    const accum_t value = a.at(row, k);
    frag_a[0] = frag_a[3] = value.re;
    frag_a[1] = negated_if(CONJUGATE_A, value.im), frag_a[2] = negated_if(!CONJUGATE_A, value.im);
#else
    WW_UNROLLED(i, 4) frag_a[i] = a.at(row + i % 2 * 8, k + i / 2 * 4);
#endif
  }

  __device__ __forceinline__ void read_b(double (&frag_b)[2], int row, int k) const {
#if COMPLEX
    const accum_t value = b.at(row, k);
    frag_b[0] = value.re, frag_b[1] = negated_if(CONJUGATE_B, value.im);
#else
    frag_b[0] = b.at(row, k), frag_b[1] = b.at(row, k + 4);
#endif
  }
};

#if !COMPLEX
WW_FUNCTION void store_pair(Gemm p, int m, int n, double left, double right) {
  if (!VECTOR_STORES) store(p, m, n, left), store(p, m, n + 1, right);
  else if (m < p.M && n < p.N)
    *(double2 *)(out_row(p, m) + n) = {finished(p, m, n, left), finished(p, m, n + 1, right)};
}

// For contiguous rows that hold no aligned pairs. Stores in the MMA's layout would fill half of each
// sector at a time, which is several times slower. So eight rows of each warp pass through `lines`.
WW_FUNCTION void store_by_rows(Gemm p, Tile tile, const double (&accum)[MMAS_M][WARP_N / MMA_N][4],
                               double *lines) {
  constexpr int PITCH = BLOCK_N + 8, OWN_LINES = 8 / WARPS_N;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  lines += warp / WARPS_N * 8 * PITCH;
  WW_UNROLLED(eighth, WARP_M / 8) {
    ww_barrier();
    WW_UNROLLED(j, WARP_N / MMA_N) {
      const double *const pair = accum[eighth / 2][j] + eighth % 2 * 2;
      *(double2 *)(lines + lane / 4 * PITCH + warp % WARPS_N * WARP_N + j * MMA_N + lane % 4 * 2) = {pair[0], pair[1]};
    }
    ww_barrier();
    WW_UNROLLED(own, OWN_LINES) {
      const int line = warp % WARPS_N * OWN_LINES + own, m = tile.m + warp / WARPS_N * WARP_M + 8 * eighth + line;
      // The columns are rotated, so that each instruction starts on a sector.
      const int skew = (ww_u64)(out_row(p, m) + tile.n) / sizeof(double) % 4;
      WW_UNROLLED(part, WW_CEIL_DIV(BLOCK_N, 32)) {
        const int place = 32 * part + lane, column = place - skew + (place < skew ? BLOCK_N : 0);
        if (place < BLOCK_N) store(p, m, tile.n + column, lines[line * PITCH + column]);
      }
    }
  }
}
#endif

WW_KERNEL_SHARING(THREADS, CTAS_PER_SM) void gemm_mma_double(GEMM_PARAMETERS) {
  extern __shared__ __align__(16) Stage stages[];
  const Tile tile = tile_of_block(shape, BLOCK_M, BLOCK_N);
  OPEN_GEMM(p, tile.job);
  const int warp = threadIdx.x / 32, group = threadIdx.x % 32 / 4, member = threadIdx.x % 4;
  const int row = warp / WARPS_N * WARP_M + group, first_column = warp % WARPS_N * WARP_N;
  // These run on past the end of K, since a branch would keep them from mixing with the MMAs.
  const auto copy_a = [&](int stage, int k) {
    stages[stage].a.copy(p.a + tile.m * p.a_row_stride + k * p.a_k_stride, p.a_row_stride, p.a_k_stride, p.M - tile.m,
                         p.K - k);
  };
  const auto copy_b = [&](int stage, int k) {
    stages[stage].b.copy(p.b + tile.n * p.b_row_stride + k * p.b_k_stride, p.b_row_stride,
                         p.b_k_stride, p.N - tile.n, p.K - k);
    cp_async_commit();
  };
  begin_mainloop(shape);
  WW_UNROLLED(stage, STAGES - 1) copy_a(stage, stage * BLOCK_K), copy_b(stage, stage * BLOCK_K);

  double accum[WARP_M / MMA_M][WARP_N / MMA_N][4] = {};
  double frag_a[2][4], frag_b[2][WARP_N / MMA_N][2];
  int current = 0, vacant = STAGES - 1;
  // One `mma` here is MMA_M rows of A by all the warp's rows of B, for one step of MMA_K.
  const auto read_fragments = [&](int mma) {
    const int step = mma / MMAS_M, i = mma % MMAS_M, k = step * MMA_K + member;
    stages[current].read_a(frag_a[mma % 2], row + i * MMA_M, k);
    if (i == 0) WW_UNROLLED(j, WARP_N / MMA_N)
      stages[current].read_b(frag_b[step % 2][j], first_column + group + j * MMA_N, k);
  };
  cp_async_wait<STAGES - 2>();
  ww_barrier();
  read_fragments(0);
#pragma unroll 1
  for (int first_k = 0; first_k < p.K; first_k += BLOCK_K) WW_UNROLLED(mma, MMAS) {
    if (mma == MMAS - 1) {
      // One barrier says both that the next k-tile is there and that all have read this one.
      cp_async_wait<STAGES - 2>();
      ww_barrier();
      vacant = current;
      current = current == STAGES - 1 ? 0 : current + 1;
    }
    read_fragments((mma + 1) % MMAS);
    if (mma == 0) copy_a(vacant, first_k + (STAGES - 1) * BLOCK_K);
    if (mma == (MMAS - 1) / 2) copy_b(vacant, first_k + (STAGES - 1) * BLOCK_K);
    WW_UNROLLED(j, WARP_N / MMA_N)
      mma_sync(accum[mma % MMAS_M][j], frag_a[mma % 2], frag_b[mma / MMAS_M % 2][j]);
  }
  end_mainloop(shape);
  cp_async_wait<0>();

#if !COMPLEX
  if (OUT_ROW_MAJOR && !VECTOR_STORES) return store_by_rows(p, tile, accum, (double *)stages);
#endif
  WW_UNROLLED(i, WARP_M / MMA_M) WW_UNROLLED(j, WARP_N / MMA_N) WW_UNROLLED(e, 2) {
    const int m = tile.m + row + i * MMA_M, n = tile.n + first_column + j * MMA_N + 2 * member;
#if COMPLEX
    store(p, m, n + e, {accum[i][j][e], accum[i][j][2 + e]});
#else
    store_pair(p, m + 8 * e, n, accum[i][j][2 * e], accum[i][j][2 * e + 1]);
#endif
  }
}
