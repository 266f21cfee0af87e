// float64 and complex128 on the FP64 tensor cores of sm_80 and newer.
//
// A block computes TILE_M x TILE_N results, and its WARPS_M x WARPS_N warps a rectangle each.
// Slices of TILE_K columns pass through a ring of STAGES buffers, laid out as in global memory.
//
// A complex product is a real one: x becomes [re, -im; im, re] and the weights [re, im], so one
// instruction yields the real parts of 8 rows in its upper half and the imaginary in its lower.
#include "product.h"
#include "async_copy.h"

constexpr int THREADS = 32 * WARPS_M * WARPS_N;
constexpr int WARP_M = TILE_M / WARPS_M, WARP_N = TILE_N / WARPS_N;
constexpr int MMA_M = COMPLEX ? 8 : 16, MMA_N = 8, MMA_K = COMPLEX ? 4 : 8;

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

WW_KERNEL_SHARING(THREADS, BLOCKS_PER_UNIT) void product_mma_double(PRODUCT_PARAMETERS) {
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
  int current = 0, vacant = STAGES - 1;
#pragma unroll 1
  for (int first_k = 0; first_k < p.K; first_k += TILE_K) {
    // One barrier says both that this slice is there and that all have read the one before.
    wait_for_copy_groups<STAGES - 2>();
    ww_barrier();
    WW_UNROLLED(step, TILE_K / MMA_K) {
      const int k = step * MMA_K + member, ahead = first_k + (STAGES - 1) * TILE_K;
      double a[WARP_M / MMA_M][4], b[WARP_N / MMA_N][2];
      WW_UNROLLED(j, WARP_N / MMA_N)
        ring[current].read_weights(b[j], first_column + group + j * MMA_N, k);
      WW_UNROLLED(i, WARP_M / MMA_M) ring[current].read_x(a[i], row + i * MMA_M, k);
      if (step == 0) copy_x(vacant, ahead);
      if (step == TILE_K / MMA_K - 1) copy_weights(vacant, ahead);
      WW_UNROLLED(i, WARP_M / MMA_M) WW_UNROLLED(j, WARP_N / MMA_N) multiply_add(sums[i][j], a[i], b[j]);
    }
    vacant = current;
    current = current == STAGES - 1 ? 0 : current + 1;
  }
  wait_for_copy_groups<0>();

  WW_UNROLLED(i, WARP_M / MMA_M) WW_UNROLLED(j, WARP_N / MMA_N) WW_UNROLLED(e, 2) {
    const int m = tile.m + row + i * MMA_M, n = tile.n + first_column + j * MMA_N + 2 * member + e;
#if COMPLEX
    store(p, m, n, {sums[i][j][e], sums[i][j][2 + e]});
#else
    store(p, m, n, sums[i][j][e]);
    store(p, m + 8, n, sums[i][j][2 + e]);
#endif
  }
}
