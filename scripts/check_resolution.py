"""Resolves the extras beside each build of PyTorch, JAX and CuPy. It installs nothing.

    python scripts/check_resolution.py [--without-pytorch-index]

It needs `uv` on PATH, and downloads only metadata. PyTorch's CUDA 12 builds are on its own index.
Where that cannot be reached, the option puts their CUDA requirements in their place.
"""

import argparse
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_ROOT = Path(__file__).resolve().parents[1]
_OLDEST_TORCH = 11
# Each CUDA 12 build of PyTorch: the toolkit that it pins, and the 2.x releases that have it.
_CUDA_12_BUILDS = {
    "cu126": ("12.6.3", (11, 12, 13, 14)),
    "cu128": ("12.8.1", (11,)),
    "cu129": ("12.9.1", (11, 14)),
}
_TOOLKIT_PARTS = "cublas,cudart,cufft,cufile,cupti,curand,cusolver,cusparse,nvjitlink,nvrtc,nvtx"
_SHOWN = r"(?:torch|jax|cupy-cuda\w+|cuda-bindings|nvidia-cuda-nvrtc(?:-cu12)?)==\S+"
# The fullest set for each CUDA comes last.
_EXTRAS = {12: ("cuda12", "isa-cuda12,cpu,cluster"), 13: ("cuda13", "cuda", "isa", "all")}


class Neighbour(NamedTuple):
    name: str
    major: int
    requirements: tuple[str, ...]
    options: tuple[str, ...] = ()


def resolve(*requirements: str, options: tuple[str, ...] = ()) -> tuple[bool, str]:
    """Whether they resolve, and the chosen versions or else uv's reason."""
    command = ["uv", "pip", "compile", "-", "--quiet", "--no-annotate", "--no-header", *options]
    command += ["--python-version=3.12", "--python-platform=x86_64-manylinux_2_28"]
    run = subprocess.run(command, input="\n".join(requirements), text=True, capture_output=True)
    if run.returncode:
        return False, run.stderr.strip()
    return True, " ".join(re.findall(f"^{_SHOWN}", run.stdout, re.MULTILINE))


def cuda_12_torches(has_index: bool) -> Iterator[Neighbour]:
    for build, (toolkit, minors) in _CUDA_12_BUILDS.items():
        if has_index:
            for minor in minors:
                wanted, backend = f"torch==2.{minor}.*", f"--torch-backend={build}"
                yield Neighbour(f"torch 2.{minor} {build}", 12, (wanted,), (backend,))
        else:
            pins = f"cuda-toolkit[{_TOOLKIT_PARTS}]=={toolkit}", "cuda-bindings>=12.9.4,<13"
            yield Neighbour(f"the pins of torch {build}", 12, pins)


def neighbours(has_index: bool) -> Iterator[Neighbour]:
    if not (newest := re.search(r"torch==2\.(\d+)", answer := resolve("torch")[1])):
        sys.exit(answer)
    torches = [*cuda_12_torches(has_index)] + [
        Neighbour(f"torch 2.{minor} from PyPI", 13, (f"torch==2.{minor}.*",))
        for minor in range(_OLDEST_TORCH, int(newest[1]) + 1)
    ]
    yield from torches
    for major in _EXTRAS:
        others = f"jax[cuda{major}]>=0.8", f"cupy-cuda{major}x[ctk]>=14"
        yield from (Neighbour(one, major, (one,)) for one in others)
        torch = [one for one in torches if one.major == major][-1]
        # CuPy's own choice of CUDA libraries can conflict with PyTorch's, which serve it too.
        together = (*torch.requirements, *(one.replace("[ctk]", "") for one in others))
        yield torch._replace(name=f"{torch.name}, JAX and CuPy", requirements=together)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--without-pytorch-index", action="store_true")
    faults = 0
    for one in neighbours(not parser.parse_args().without_pytorch_index):
        wanted = dict.fromkeys(_EXTRAS[one.major], True)
        if "torch" in one.name:  # it pins the bindings, so a resolver must refuse the other CUDA
            wanted["cuda13" if one.major == 12 else "cuda12"] = False
        for extras, should_resolve in wanted.items():
            ours = f"warpwave[{extras}] @ {_ROOT.as_uri()}"
            resolves, detail = resolve(ours, *one.requirements, options=one.options)
            is_conflict = not resolves and "No solution found" in detail
            is_right = resolves if should_resolve else is_conflict
            outcome = "conflicts, as it should" if is_right and is_conflict else detail
            verdict = "ok" if is_right else "FAILED"
            print(f"{verdict}: [{extras}] beside {one.name}: {outcome}", flush=True)
            faults += not is_right
    print(f"{faults} faults")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
