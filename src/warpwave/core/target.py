"""What a kernel generator needs to know about a device."""

from dataclasses import dataclass
from typing import Literal

# What a kernel may declare without asking for more, and the registers of an SM.
STATIC_SHARED_BYTES = 48 * 1024
REGISTERS_PER_SM = 65536
# What NVIDIA's driver keeps of an SM's shared memory for each block.
_RESERVED_BYTES = 1024
_WITH_MATRIX_CORES = (
    *("gfx90a", "gfx942", "gfx950"),
    *("gfx1100", "gfx1101", "gfx1102", "gfx1151", "gfx1200", "gfx1201"),
)


@dataclass(frozen=True)
class Target:
    api: Literal["cuda", "hip", "opencl"]
    arch: str  # "sm_90a", "gfx942"; for OpenCL "cpu-<floats per vector>" or "gpu-<vendor id>"
    name: str = ""
    compute_units: int = 1  # SMs, CUs or a CPU's threads
    shared_bytes: int = STATIC_SHARED_BYTES  # the most that one block may use
    max_threads: int = 1024
    vector_floats: int = 1
    has_float64: bool = True

    @property
    def is_cpu(self) -> bool:
        return self.arch.startswith("cpu")

    @property
    def capability(self) -> int:
        """NVIDIA's compute capability as in "sm_90", or 0 outside CUDA."""
        return int(self.arch.removeprefix("sm_").rstrip("af")) if self.api == "cuda" else 0

    @property
    def has_tensor_cores(self) -> bool:
        """Those for 16-bit types that we have kernels for."""
        return self.capability >= 80 or self.arch in _WITH_MATRIX_CORES

    @property
    def has_pdl(self) -> bool:
        """Whether a launch can start while the one before it still runs."""
        return self.capability >= 90

    def shared_room(self, blocks: int) -> int:
        """The most shared memory of each block, if an SM is to hold that many."""
        return (self.shared_bytes + _RESERVED_BYTES) // blocks - _RESERVED_BYTES

    def blocks_with(self, shared_bytes: int) -> int:
        """How many blocks with so much shared memory an SM has room for."""
        return (self.shared_bytes + _RESERVED_BYTES) // (shared_bytes + _RESERVED_BYTES)

    @property
    def kind(self) -> str:
        """Devices of one kind run the same kernels, so their results are near matches."""
        return f"{self.api}/{self.arch}"

    @property
    def key(self) -> str:
        """Names the hardware that a result was measured on."""
        return f"{self.kind}/{self.name}/{self.compute_units}"


# For generating code without the device. The first of each API is its default.
TYPICAL_TARGETS = (
    Target("cuda", "sm_90a", "NVIDIA H100 80GB HBM3", 132, 227 * 1024),
    Target("cuda", "sm_80", "NVIDIA A100", 108, 163 * 1024),
    Target("cuda", "sm_86", "NVIDIA A10", 72, 99 * 1024),
    Target("cuda", "sm_89", "NVIDIA L4", 58, 99 * 1024),
    Target("cuda", "sm_100", "NVIDIA B200", 148, 227 * 1024),
    Target("cuda", "sm_120", "NVIDIA GeForce RTX 5090", 170, 99 * 1024),
    Target("hip", "gfx942", "AMD Instinct MI300X", 304, 64 * 1024),
    Target("hip", "gfx950", "AMD Instinct MI355X", 256, 160 * 1024),
    Target("hip", "gfx90a", "AMD Instinct MI210", 104, 64 * 1024),
    Target("hip", "gfx1100", "AMD Radeon RX 7900 XTX", 96, 64 * 1024),
    Target("hip", "gfx1101", "AMD Radeon RX 7800 XT", 60, 64 * 1024),
    Target("hip", "gfx1102", "AMD Radeon RX 7600", 32, 64 * 1024),
    Target("hip", "gfx1151", "AMD Radeon 8060S", 40, 64 * 1024),
    Target("hip", "gfx1200", "AMD Radeon RX 9060 XT", 32, 64 * 1024),
    Target("hip", "gfx1201", "AMD Radeon RX 9070 XT", 64, 64 * 1024),
    Target("hip", "gfx900", "AMD Radeon RX Vega 64", 64, 64 * 1024),
    Target("opencl", "gpu", "any GPU", 64, 32 * 1024, 256),
    Target("opencl", "cpu-8", "a CPU with AVX2", 8, 32 * 1024, vector_floats=8),
    Target("opencl", "cpu-16", "a CPU with AVX-512", 8, 32 * 1024, vector_floats=16),
)
