"""The checks that rest on what the compiler knew: alignment, and the bounds of shared arrays."""

import numpy as np
import pytest

from tests.support.cuda_faults import fault_in, line_of, load_source

pytestmark = pytest.mark.usefixtures("amd_extra")
I32 = np.int32
levels = pytest.mark.parametrize("level", ["-O1", "-O3"])


def floats(count):
    return np.arange(count, dtype=np.float32)


VECTORS = """
__global__ void k(const float *x, float *y, int vector, int scalars, int shared, int stored) {
  __shared__ float tile[272];
  const int t = threadIdx.x;
  const float4 v = reinterpret_cast<const float4 *>(x + vector)[t];
  const float *p = x + scalars + 4 * t;
  for (int i = t; i < 272; i += 64) tile[i] = v.x * v.y + v.z * v.w + p[0] * p[1] + p[2] * p[3];
  __syncthreads();
  const float2 u = reinterpret_cast<const float2 *>(tile + shared)[t];
  reinterpret_cast<float4 *>(y + stored)[t] = make_float4(u.x, u.y, u.y, 1);
}
"""


def test_only_a_vector_in_the_source_must_be_aligned(emulator, tmp_path):
    kernel, arrays = load_source(tmp_path, VECTORS, device=emulator), (floats(272), floats(272))
    counts = kernel.launch(1, 64, *arrays, *I32([4, 1, 2, 8]))
    wide = sum(counts.by_mnemonic[f"global_load_{size}"] for size in ("dwordx4", "b128"))
    assert wide >= 2, "the four floats were merged"
    for offsets, text, reason in (
        ([2, 0, 0, 0], "float4 v", "offset 8 of argument `x`"),
        ([0, 0, 1, 0], "float2 u", "offset 4 of shared array `tile`"),
        ([0, 0, 0, 3], "make_float4", "offset 12 of argument `y`"),
    ):
        fault = fault_in(kernel, 1, 64, *arrays, *I32(offsets))
        assert (fault.kind, fault.line) == ("misaligned", line_of(VECTORS, text))
        assert reason in str(fault)


TILES = """
#define FLOAT4(value) (reinterpret_cast<float4 *>(&(value))[0])
struct Four { float x, y, z, w; };
__global__ void k(float *x, int steps) {
  __shared__ float other[3000], tile[16][16 + PAD];
  const int row = threadIdx.x / 4, column = 4 * (threadIdx.x % 4);
  float sum = 0;
  for (int step = 0; step < steps; ++step) {
    other[step] = step;
    WRITE;
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 4; ++i) { READ; sum += v.x * v.y + v.z * v.w + other[step / 2]; }
    __syncthreads();
  }
  x[threadIdx.x] = sum;
}
"""
BY_SCALARS = "for (int i = 0; i < 4; ++i) tile[row][column + i] = x[i + step]"
BY_STRUCT = "Four v = *(Four *)&tile[row][4 * i]"


@pytest.mark.sweep
@levels
@pytest.mark.parametrize(
    ("write", "read", "line"),
    [
        ("FLOAT4(tile[row][column]) = FLOAT4(x[4 * (threadIdx.x + step)])", BY_STRUCT, 10),
        ("FLOAT4(tile[row][column]) = make_float4(sum, step, row, 1)", BY_STRUCT, 10),
        (BY_SCALARS, "float4 v = FLOAT4(tile[i][column])", 13),
        (BY_SCALARS, "float4 v = *(float4 *)(tile[row] + 4 * i)", 13),
    ],
)
def test_padding_that_misaligns_the_rows_of_a_tile(tmp_path, level, write, read, line):
    source, x = TILES.replace("WRITE", write).replace("READ", read), floats(300)
    fault = fault_in(load_source(tmp_path, source, level, "-DPAD=1"), 1, 64, x, I32(2))
    assert (fault.kind, fault.line) == ("misaligned", line)
    assert "of shared array `tile`" in str(fault)
    load_source(tmp_path, source, level, "-DPAD=4").launch(1, 64, x, I32(2))


@levels
def test_parts_of_vectors_and_their_neighbours_in_a_shared_array(tmp_path, level):
    source = """__global__ void k(float *x, int n) {
      __shared__ float halo[300], window[300], fours[300];
      for (int i = threadIdx.x; i < 300; i += 64) halo[i] = window[i] = fours[i] = x[i];
      __syncthreads();
      const int at = n * threadIdx.x + n;
      const float left = halo[at - 1];
      const float4 v = *(float4 *)&halo[at];
      float sum = left * v.x + v.y * v.z + v.w * halo[at + 4], near[12];
      for (int i = 0; i < 3; ++i) ((float4 *)near)[i] = *(float4 *)&window[at + 4 * i];
      for (int i = 2; i < 10; ++i) sum = sum * near[i] + 1;
      struct Four { float x, y, z, w; } f = *(Four *)&fours[at + 1];
      x[threadIdx.x] = sum + f.x * f.y + f.z * f.w; }"""
    load_source(tmp_path, source, level).launch(1, 64, floats(300), I32(4))


def test_a_vector_of_which_two_fields_are_used(tmp_path):
    source = """__global__ void k(float *x, int n) {
      const float4 v = ((float4 *)(x + n))[threadIdx.x]; x[threadIdx.x] = v.x + v.w; }"""
    kernel = load_source(tmp_path, source)
    assert fault_in(kernel, 1, 2, floats(16), I32(2)).kind == "misaligned"
    kernel.launch(1, 2, floats(16), I32(4))


ARRAYS = """
__device__ float strided_sum(const float *from, int step, int count) {
  float sum = 0;
  for (const float *p = from; count--; p += step) sum += *p;
  return sum;
}
__global__ void k(float *out, int both, int one, int step, int last) {
  __shared__ float a[64], b[64], c[64];
  extern __shared__ float rest[];
  const int t = threadIdx.x;
  a[t + both] = t;
  b[t + both] = 2 * t;
  c[t] = rest[t] = 3 * t;
  __syncthreads();
  float sum = b[t + one];
  sum += strided_sum(a, step, out[t]);
  out[t] = sum + c[63 - t] + rest[t + last];
}
"""


def overrun_in(kernel, *numbers):
    fault = fault_in(kernel, 1, 64, np.full(64, 2, np.float32), *I32(numbers), shared=256)
    assert fault.kind == "bounds"
    return fault.line, str(fault).split("\n")[0].partition(" bytes at offset ")[2].split(", which")[
        0
    ]


@levels
def test_an_overrun_from_one_shared_array_into_another(emulator, tmp_path, level):
    kernel = load_source(tmp_path, ARRAYS, level, device=emulator)
    kernel.launch(1, 64, out := np.full(64, 2, np.float32), *I32([0, 0, 63, 0]), shared=256)
    assert (out == 2 * floats(64) + 63 + 189).all()
    assert overrun_in(kernel, 1, 0, 1, 0) == (11, "256 of shared array `a`")
    for by, offset in ((1, "256"), (-1, "-4"), (-64, "-256"), (128, "512"), (10**6, "4,000,000")):
        assert overrun_in(kernel, 0, by, 1, 0) == (15, f"{offset} of shared array `b`")
    assert overrun_in(kernel, 0, 0, 70, 0) == (4, "280 of shared array `a`")
    assert overrun_in(kernel, 0, 0, 1, -1) == (17, "-4 of dynamic shared array `rest`")
    assert overrun_in(kernel, 0, 0, 1, 1) == (17, "256 of dynamic shared array `rest`")


def test_each_half_of_a_merged_instruction_has_its_own_array_and_line(tmp_path):
    source = """__global__ void k(float *out) {
      __shared__ float small[64], large[128];
      large[threadIdx.x] = 1;
      small[threadIdx.x] = 2;
      __syncthreads();
      out[threadIdx.x] = small[threadIdx.x ^ 1] + large[threadIdx.x ^ 2]; }"""
    kernel = load_source(tmp_path, source)
    fault = fault_in(kernel, 1, 68, floats(68))
    assert fault.line == 4
    assert "offset 256 of shared array `small`" in str(fault) and "ds_write2" in str(fault)
    kernel.launch(1, 64, floats(64))


def test_an_access_that_llvm_merges_across_two_arrays(tmp_path):
    source = """__global__ void k(float *x, int zero) {
      __shared__ float a[64], b[64];
      a[threadIdx.x] = x[0], b[threadIdx.x] = x[1];
      __syncthreads();
      x[threadIdx.x] = a[zero + 63] * b[zero]; }"""
    counts = load_source(tmp_path, source).launch(1, 64, floats(64), I32(0))
    assert sum(n for name, n in counts.by_mnemonic.items() if name.startswith("ds_read")) == 1


CORRECT = """
__device__ __attribute__((noinline)) float at(const float *p, int i) { return p[i]; }
__device__ void copy(float *__restrict__ to, const float *__restrict__ from, int t) {
  to[t] = from[t];
}
#define BOTH(i) (ping[i] + pong[i])
__global__ void k(float *out, int rounds) {
  __shared__ float ping[64], pong[64], mean, variance, edge[2];
  __shared__ char flag;
  extern __shared__ float rest[];
  const int t = threadIdx.x;
  if (t == 0) mean = rounds, variance = 2 * rounds, edge[0] = edge[1] = flag = rounds;
  ping[t] = t;
  reinterpret_cast<float4 *>(rest)[t] = make_float4(t, t, rounds, t);
  __syncthreads();
  copy(pong, ping, t);
  __syncthreads();
  float *from = ping, *to = pong, sum = mean + variance + edge[t % 2] + flag + ping[63] + pong[0];
  __syncthreads();
  for (int i = 0; i < rounds; ++i) {
    to[t] = from[63 - t];
    __syncthreads();
    float *const last = to;
    to = from, from = last;
  }
  sum += (t % 2 ? ping : rest)[t] + (t % 3 ? pong : out)[t] + at(ping, t) + at(pong, t) + BOTH(t);
  if (t % 5) sum += ping[t / 2]; else sum += pong[t / 2];
  out[t] = sum;
}
"""


@pytest.mark.sweep
@pytest.mark.parametrize("level", ["-O0", "-O1", "-O3"])
def test_pointers_that_rightly_go_to_several_arrays(emulator, tmp_path, level):
    kernel = load_source(tmp_path, CORRECT, level, device=emulator)
    kernel.launch(1, 64, out := floats(64), I32(3), shared=1024)
    assert out[1] == 3 + 6 + 3 + 3 + 63 + 0 + 1 + 62 + 1 + 62 + 63 + 0
