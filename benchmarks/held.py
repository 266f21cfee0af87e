"""Runs a script on a newer NVIDIA GPU with the kernels that an older one gets.

    python benchmarks/held.py benchmarks/sweep.py --seed 5
    python benchmarks/held.py --arch sm_80 -m pytest tests/ops --devices cuda:0

Kernels are chosen for that architecture, and see it as `__CUDA_ARCH__`, but are assembled for the
real GPU. An SM gets as much shared memory as the older one has. The vendor's routines are not held.
"""

import argparse
import dataclasses
import runpy
import sys
from pathlib import Path

from cuda.bindings import driver

from warpwave.backends import get_device
from warpwave.backends.cuda.driver import check
from warpwave.compile.nvrtc import compile_cubin
from warpwave.tools.isa.chips import typical_target

_CARVEOUT = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT


def hold(device, arch="sm_86"):
    """Before the device has loaded any kernel."""
    real, older = device.target, typical_target(arch)
    device.target = dataclasses.replace(real, arch=arch, shared_bytes=older.shared_bytes)
    percent = 100 * older.shared_bytes // real.shared_bytes  # which the driver rounds up

    def load_kernel(kernel):
        macros = (("__CUDA_ARCH__", 10 * older.capability), *kernel.macros)
        cubin = compile_cubin(dataclasses.replace(kernel, macros=macros), real.arch)
        handle = device._kernel_in(device._module_of(cubin), kernel.entry)
        check(driver.cuKernelSetAttribute(_CARVEOUT, percent, handle, device._handle))
        return handle

    device._load_kernel = load_kernel


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--arch", choices=("sm_80", "sm_86"), default="sm_86")
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("-m", action="store_true", help="the script is a module's name")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="the script and its arguments")
    options = parser.parse_args()
    hold(get_device(options.device), options.arch)
    sys.argv = options.command
    if options.m:
        runpy.run_module(sys.argv[0], run_name="__main__")
    else:
        sys.path.insert(0, str(Path(sys.argv[0]).parent))
        runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
