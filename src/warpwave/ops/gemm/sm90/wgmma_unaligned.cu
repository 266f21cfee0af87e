// The cluster split-K GEMM for operands that TMA cannot load, since their rows or columns start at
// multiples of only 4 or 8 bytes. A producer warpgroup copies them with `cp.async`, into the same
// swizzled layout. Either operand may be MN-major, and may then have odd lines too, which go through
// registers.
#include "ptx/async_copy.h"
#include "splitk.h"

constexpr int PRODUCER_THREADS = 128;

// One thread's copies of BYTES each. A line is 128 bytes that lie together: a row's part of a k-tile
// or, of an MN-major operand, one k of a box.
template <int ROWS, bool MN_MAJOR, int BYTES> struct LineCopies {
  static constexpr int WIDTH = WW_MAX(BYTES, 4), LANES = ROW_BYTES / WIDTH, PASS_LINES = PRODUCER_THREADS / LANES;

  const input_t *source;
  ww_i64 stride;
  int line, along, rows;

  __device__ LineCopies(const input_t *matrix, ww_i64 stride, Span span, int k)
      : stride(stride), line(threadIdx.x % PRODUCER_THREADS / LANES),
        along(threadIdx.x % LANES * WIDTH / sizeof(input_t)), rows(span.size) {
    source = matrix + ((MN_MAJOR ? k : span.first) + line) * stride + (MN_MAJOR ? span.first : k) + along;
  }

  // Of the next k-tile, from which on `depth` of K is left. What lies outside becomes zero.
  __device__ __forceinline__ void start(ww_u32 to, int depth) {
    constexpr int BOXES = MN_MAJOR ? ROWS / BOX_ROWS : 1, LINES = ROWS / BOXES;
    const ww_u32 own = line * ROW_BYTES + (along * sizeof(input_t) ^ line % 8 * 16);
    const int lines = (MN_MAJOR ? depth : rows) - line, length = (MN_MAJOR ? rows : depth) - along;
    const input_t *from = source;
    const auto place = [&](int first, int box) { return to + (own ^ first % 8 * 16) + box * BOX_BYTES + first * ROW_BYTES; };
    [[maybe_unused]] ww_u32 elements[LINES / PASS_LINES][BOXES][2];
#pragma unroll
    for (int first = 0; first < LINES; first += PASS_LINES, from += PASS_LINES * stride) WW_UNROLLED(box, BOXES) {
      if constexpr (BYTES > 2)
        cp_async_or_zero<BYTES>(place(first, box), from + box * BOX_ROWS, first < lines && box * BOX_ROWS < length);
      else WW_UNROLLED(e, 2)
        elements[first / PASS_LINES][box][e] = first < lines && box * BOX_ROWS + e < length ? __ldca(from + box * BOX_ROWS + e) : 0;
    }
    if constexpr (BYTES == 2) {
      __syncwarp();  // or the assembler would not have all loads in flight at once
      WW_UNROLLED(pass, LINES / PASS_LINES) WW_UNROLLED(box, BOXES)
        asm volatile("st.shared.b32 [%0], %1;" ::"r"(place(pass * PASS_LINES, box)),
                     "r"(__byte_perm(elements[pass][box][0], elements[pass][box][1], 0x5410)) : "memory");
    }
    source += MN_MAJOR ? BLOCK_K * stride : BLOCK_K;
  }
};

// As in SwappedMainloop, a stage holds B and then A.
struct UnalignedMainloop {
  typedef Consumer<MmaType::INPUT, BLOCK_M, B_MN_MAJOR, A_MN_MAJOR, true> Mma;
  static constexpr int WARPS = BLOCK_N / 16, MMA_COLUMNS = BLOCK_M, B_BYTES = BLOCK_N * ROW_BYTES;
  static constexpr int PRODUCER_WARPS = PRODUCER_THREADS / 32, PRODUCERS = PRODUCER_THREADS;

  const input_t *a, *b;
  ww_i64 a_stride, b_stride;
  struct { int K, stages; } params;

  WW_FUNCTION int stage_bytes(int) { return B_BYTES + BLOCK_M * ROW_BYTES; }
  __device__ void prefetch(Span, ww_i64, int) const {}

  __device__ Mma consumer(Pipeline pipeline, int warp, int, int rank) const {
    return Mma(pipeline, warp / 4 * 64 * ROW_BYTES, B_BYTES, 1, rank);
  }
};

template <class Wait>
WW_FUNCTION void produce(const UnalignedMainloop &mainloop, Pipeline pipeline, SplitKPart part, int,
                         Wait wait_for_barriers) {
  const int first_k = part.first_k_tile * BLOCK_K;
  LineCopies<BLOCK_M, A_MN_MAJOR, A_COPY_BYTES> a(mainloop.a, mainloop.a_stride, part.tile.rows, first_k);
  LineCopies<BLOCK_N, B_MN_MAJOR, B_COPY_BYTES> b(mainloop.b, mainloop.b_stride, part.tile.columns, first_k);
  wait_for_barriers();
  pdl_wait();
#pragma unroll 1
  for (int k = first_k; k < part.end_k_tile * BLOCK_K; k += BLOCK_K, pipeline.advance()) {
    const ww_u32 to = shared_start() + BARRIER_BYTES + pipeline.stage * pipeline.stage_bytes;
    mbarrier_wait(pipeline.barrier(EMPTY), pipeline.phase ^ 1);
    b.start(to, mainloop.params.K - k);
    a.start(to + UnalignedMainloop::B_BYTES, mainloop.params.K - k);
    if (A_COPY_BYTES == 2 || B_COPY_BYTES == 2) {
      // Only an ordinary arrival publishes ordinary stores.
      cp_async_hold(pipeline.barrier(FULL));
      mbarrier_arrive(pipeline.barrier(FULL));
    } else {
      cp_async_arrive(pipeline.barrier(FULL));
    }
  }
  pdl_launch_dependents();
  cp_async_commit();
  cp_async_wait<0>();
}

WW_KERNEL_SHARING(SplitKLaunch<UnalignedMainloop>::THREADS, 1)
void gemm_wgmma_unaligned(const input_t *a, ww_i64 a_stride, const input_t *b, ww_i64 b_stride, int K,
                          int stages, SplitKSchedule schedule, int out_aligned, EPILOGUE_PARAMETERS) {
  OPEN_EPILOGUE(e, schedule.M, schedule.N);
  splitk_gemm<UnalignedMainloop, TransposingEpilogue>({a, b, a_stride, b_stride, {K, stages}},
                                                      SplitKScheduler<A_MN_MAJOR>{schedule}, e, out_aligned,
                                                      BARRIER_BYTES);
}
