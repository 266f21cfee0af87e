"""What a kernel generator needs to know about a device."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Target:
    api: Literal["cuda", "hip", "opencl"]
    arch: str  # "sm_90a", "gfx942"; for OpenCL "cpu-<floats per vector>" or "gpu-<vendor id>"
    name: str = ""
    units: int = 1  # multiprocessors, compute units or cores
    shared_bytes: int = 48 * 1024  # the most that one block may use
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
    def kind(self) -> str:
        """Devices of one kind run the same kernels, so their results are near matches."""
        return f"{self.api}/{self.arch}"

    @property
    def key(self) -> str:
        """Names the hardware that a result was measured on."""
        return f"{self.kind}/{self.name}/{self.units}"
