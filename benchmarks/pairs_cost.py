"""What `warpwave pairs` costs beside its compilers, and its memory as the tree grows.

    python benchmarks/pairs_cost.py 100 1000

Each count is a run of its own, on that many small programs of three kernels, all different.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PROGRAM = """#include <cuda_runtime.h>
#include <stdio.h>

__global__ void add(const float *a, const float *b, float *c, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) c[i] = a[i] * SEED + b[i];
}

template <int SIDE> __global__ void matmul(const float *a, const float *b, float *c, int n) {
  __shared__ float left[SIDE][SIDE], right[SIDE][SIDE];
  const int x = threadIdx.x, y = threadIdx.y;
  const int row = blockIdx.y * SIDE + y, column = blockIdx.x * SIDE + x;
  float sum = SEED;
  for (int first = 0; first < n; first += SIDE) {
    left[y][x] = a[row * n + first + x], right[y][x] = b[(first + y) * n + column];
    __syncthreads();
    for (int k = 0; k < SIDE; ++k) sum += left[y][k] * right[k][x];
    __syncthreads();
  }
  c[row * n + column] = sum;
}

int main() {
  float *x;
  cudaMalloc(&x, 1 << 20);
  matmul<16><<<1, dim3(16, 16)>>>(x, x, x, 16);
  matmul<32><<<1, dim3(32, 32)>>>(x, x, x, 32);
  printf("%d\\n", cudaDeviceSynchronize());
}
"""
# The command itself, which on leaving reports its own use and that of the processes it started.
REPORTING = """
import atexit, json, resource, sys
from warpwave.cli import main
whose = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
atexit.register(lambda: print(json.dumps([resource.getrusage(one)[:3] for one in whose])))
main()
"""


def measure(tree: Path, output: Path) -> str:
    command = [sys.executable, "-c", REPORTING, "pairs", tree, "-o", output, "--json"]
    started = time.monotonic()
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout
    wall = time.monotonic() - started
    summary, (own, compilers) = map(json.loads, printed.splitlines())
    own_seconds, compiler_seconds = sum(own[:2]), sum(compilers[:2])
    return (
        f"{summary['files']:,} files, {summary['pairs']:,} pairs in {wall:.0f} s."
        f" CPU time: compilers {compiler_seconds:.1f} s,"
        f" own {own_seconds:.1f} s ({own_seconds / compiler_seconds:.1%})."
        f" Own peak memory: {own[2] / 1024:.0f} MiB"
    )


def main(*trees: str) -> None:
    """Each is a count of programs to write, or a folder."""
    for tree in trees or ("100",):
        with tempfile.TemporaryDirectory() as folder:
            for at in range(int(tree) if tree.isdigit() else 0):
                Path(folder, f"{at}.cu").write_text(PROGRAM.replace("SEED", f"{at}.25f"))
            print(measure(Path(folder if tree.isdigit() else tree), Path(folder, "out.parquet")))


if __name__ == "__main__":
    main(*sys.argv[1:])
