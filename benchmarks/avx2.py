"""Runs a script on an x86 CPU with our kernels, OpenBLAS and PyTorch all limited to AVX2.

    python benchmarks/avx2.py benchmarks/models.py --device cpu --layers 2 --modes eager

A tuner's worker processes would still choose their variants for the real CPU.
"""

import argparse
import dataclasses
import os
import runpy
import sys
import tempfile
from pathlib import Path

# Each library reads its limit as it loads.
LIMITS = {
    "CL_CONFIG_CPU_TARGET_ARCH": "core-avx2",
    "OPENBLAS_CORETYPE": "Haswell",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("script", type=Path)
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:  # so that no kernel for AVX-512 is in its cache
        os.environ |= LIMITS | {"WARPWAVE_HOME": home}
        from warpwave.backends import get_device

        cpu = get_device("cpu")
        cpu.target = dataclasses.replace(cpu.target, arch="cpu-8", vector_floats=8)
        sys.argv = [str(options.script), *options.arguments]
        sys.path.insert(0, str(options.script.parent))
        runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
