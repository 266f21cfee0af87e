// float64 and complex128 on the FP64 tensor cores of sm_80 and newer.
//
// A block computes TILE_M x TILE_N results, and its WARPS_M x WARPS_N warps a rectangle each.
// Slices of TILE_K columns pass through a ring of STAGES buffers, laid out as in global memory.
// Factors reach the registers one turn ahead of their products, across the change of slices too.
//
// A complex product is a real one: x becomes [re, -im; im, re] and the weights [re, im], so one
// instruction yields the real parts of 8 rows in its upper half and the imaginary in its lower.
#include "../gemm.h"
#include "ptx/async_copy.h"

constexpr int THREADS = 32 * WARPS_M * WARPS_N;
constexpr int WARP_M = TILE_M / WARPS_M, WARP_N = TILE_N / WARPS_N;
constexpr int MMA_M = COMPLEX ? 8 : 16, MMA_N = 8, MMA_K = COMPLEX ? 4 : 8;
constexpr int STEP_TURNS = WARP_M / MMA_M, TURNS = TILE_K / MMA_K * STEP_TURNS;

// sum (16x8) += a (16x8) * b (8x8) transposed. Lane 4g + t holds
//   a[0], b[0]: row g, column t     a[2], b[1]: column t + 4     a[1], a[3]: those in row g + 8
//   sum[0], sum[1]: row g, columns 2t and 2t + 1                 sum[2], sum[3]: in row g + 8
WW_FUNCTION void multiply_add(double (&sum)[4], const double (&a)[4], const double (&b)[2]) {
#if __CUDA_ARCH__ >= 900
  asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5, %6, %7},"
      " {%8, %9}, {%0, %1, %2, %3};"
      : "+d"(sum[0]), "+d"(sum[1]), "+d"(sum[2]), "+d"(sum[3])
      : "d"(a[0]), "d"(a[1]), "d"(a[2]), "d"(a[3]), "d"(b[0]), "d"(b[1]));
#else
  WW_UNROLLED(i, 4)
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+d"(sum[i % 2 * 2]), "+d"(sum[i % 2 * 2 + 1]) : "d"(a[i]), "d"(b[i / 2]));
#endif
}

// Negation by an integer instruction, which leaves the FP64 units to the products.
WW_FUNCTION double negated_if(bool wanted, double value) {
  return wanted ? __hiloint2double(__double2hiint(value) ^ 0x80000000, __double2loint(value)) : value;
}

// One operand's slice. It is copied in packets of PACKET elements that lie ALONG_K or down the rows.
template <int ROWS, bool ALONG_K, int PACKET> struct Slice {
  static constexpr int LINE = ALONG_K ? TILE_K : ROWS, LINES = ALONG_K ? ROWS : TILE_K;
  // With this gap the lanes that are served together read different banks.
  static constexpr int PITCH = LINE + (COMPLEX && !ALONG_K ? 2 : 4);
  sum_t elements[LINES * PITCH];

  __device__ const sum_t &at(int row, int k) const {
    return elements[ALONG_K ? row * PITCH + k : k * PITCH + row];
  }

  // What lies beyond `rows` or `depth` becomes zero, and is not read.
  __device__ __forceinline__ void copy(const sum_t *corner, ww_i64 pitch, ww_i64 step, int rows,
                                       int depth) {
    constexpr int PER_LINE = LINE / PACKET, COUNT = LINES * PER_LINE;
    constexpr bool KEEPS_PLACE = THREADS % PER_LINE == 0;
    const ww_i64 line_stride = ALONG_K ? pitch : step;
    const ww_i64 stride = PACKET > 1 ? 1 : ALONG_K ? step : pitch;
    const int lines = ALONG_K ? rows : depth, length = ALONG_K ? depth : rows;
    WW_UNROLLED(pass, WW_CEIL_DIV(COUNT, THREADS)) {
      const ww_u32 index = threadIdx.x + (KEEPS_PLACE ? 0 : pass * THREADS);
      const int line = index / PER_LINE + (KEEPS_PLACE ? pass * THREADS / PER_LINE : 0);
      const int along = index % PER_LINE * PACKET;
      const int count = line < lines ? min(max(length - along, 0), PACKET) : 0;
      if ((pass + 1) * THREADS <= COUNT || line < LINES)
        copy_async<PACKET * sizeof(sum_t)>(shared_address(elements + line * PITCH + along),
                                           corner + along * stride + line * line_stride,
                                           count * sizeof(sum_t));
    }
  }
};

struct Stage {
  Slice<TILE_M, X_ALONG_K, X_PACKET> x;
  Slice<TILE_N, WEIGHT_ALONG_K, WEIGHT_PACKET> weight;

  // The row and column are this lane's first.
  __device__ __forceinline__ void read_x(double (&a)[4], int row, int k) const {
#if COMPLEX
    const sum_t value = x.at(row, k);
    a[0] = a[3] = value.re;
    a[1] = negated_if(CONJUGATE_X, value.im), a[2] = negated_if(!CONJUGATE_X, value.im);
#else
    WW_UNROLLED(i, 4) a[i] = x.at(row + i % 2 * 8, k + i / 2 * 4);
#endif
  }

  __device__ __forceinline__ void read_weights(double (&b)[2], int row, int k) const {
#if COMPLEX
    const sum_t value = weight.at(row, k);
    b[0] = value.re, b[1] = negated_if(CONJUGATE_WEIGHT, value.im);
#else
    b[0] = weight.at(row, k), b[1] = weight.at(row, k + 4);
#endif
  }
};

#if !COMPLEX
WW_FUNCTION void store_pair(Product p, int m, int n, double left, double right) {
  if (!WHOLE_PAIRS) store(p, m, n, left), store(p, m, n + 1, right);
  else if (m < p.M && n < p.N)
    *(double2 *)(p.out + m * p.out_pitch + n) = {finished(p, m, n, left), finished(p, m, n + 1, right)};
}
#endif

WW_KERNEL_SHARING(THREADS, CTAS_PER_SM) void product_mma_double(PRODUCT_PARAMETERS) {
  extern __shared__ __align__(16) Stage ring[];
  const Tile tile = tile_of_block(shape, TILE_M, TILE_N);
  OPEN_PRODUCT(p, tile.job);
  const int warp = threadIdx.x / 32, group = threadIdx.x % 32 / 4, member = threadIdx.x % 4;
  const int row = warp / WARPS_N * WARP_M + group, first_column = warp % WARPS_N * WARP_N;
  // These run on past the end of K, since a branch would keep them from mixing with the products.
  const auto copy_x = [&](int stage, int k) {
    ring[stage].x.copy(p.x + tile.m * p.x_pitch + k * p.x_step, p.x_pitch, p.x_step, p.M - tile.m,
                       p.K - k);
  };
  const auto copy_weights = [&](int stage, int k) {
    ring[stage].weight.copy(p.weight + tile.n * p.weight_pitch + k * p.weight_step, p.weight_pitch,
                            p.weight_step, p.N - tile.n, p.K - k);
    close_copy_group();
  };
  WW_UNROLLED(stage, STAGES - 1) copy_x(stage, stage * TILE_K), copy_weights(stage, stage * TILE_K);

  double sums[WARP_M / MMA_M][WARP_N / MMA_N][4] = {};
  double a[2][4], b[2][WARP_N / MMA_N][2];
  int current = 0, vacant = STAGES - 1;
  // A turn multiplies MMA_M rows of x by all the warp's weights of one step.
  const auto read_factors = [&](int turn) {
    const int step = turn / STEP_TURNS, i = turn % STEP_TURNS, k = step * MMA_K + member;
    ring[current].read_x(a[turn % 2], row + i * MMA_M, k);
    if (i == 0) WW_UNROLLED(j, WARP_N / MMA_N)
      ring[current].read_weights(b[step % 2][j], first_column + group + j * MMA_N, k);
  };
  wait_for_copy_groups<STAGES - 2>();
  ww_barrier();
  read_factors(0);
#pragma unroll 1
  for (int first_k = 0; first_k < p.K; first_k += TILE_K) WW_UNROLLED(turn, TURNS) {
    if (turn == TURNS - 1) {
      // One barrier says both that the next slice is there and that all have read this one.
      wait_for_copy_groups<STAGES - 2>();
      ww_barrier();
      vacant = current;
      current = current == STAGES - 1 ? 0 : current + 1;
    }
    read_factors((turn + 1) % TURNS);
    if (turn == 0) copy_x(vacant, first_k + (STAGES - 1) * TILE_K);
    if (turn == (TURNS - 1) / 2) copy_weights(vacant, first_k + (STAGES - 1) * TILE_K);
    WW_UNROLLED(j, WARP_N / MMA_N)
      multiply_add(sums[turn % STEP_TURNS][j], a[turn % 2], b[turn / STEP_TURNS % 2][j]);
  }
  wait_for_copy_groups<0>();

  WW_UNROLLED(i, WARP_M / MMA_M) WW_UNROLLED(j, WARP_N / MMA_N) WW_UNROLLED(e, 2) {
    const int m = tile.m + row + i * MMA_M, n = tile.n + first_column + j * MMA_N + 2 * member;
#if COMPLEX
    store(p, m, n + e, {sums[i][j][e], sums[i][j][2 + e]});
#else
    store_pair(p, m + 8 * e, n, sums[i][j][2 * e], sums[i][j][2 * e + 1]);
#endif
  }
}
