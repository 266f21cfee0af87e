"""A share of the operations' kernels on each emulated target. `make test-amd` runs them all."""

import pytest

from tests import sweeps
from tests.support.small_cases import (
    GRID_PROBLEMS,
    STREAMING_PROBLEMS,
    check_in_exact_buffers,
    problem_of,
)

GEMMS = [
    "op=gemm,M=37,N=43,K=21,dtype=complex64,trans_a=C,batch=2,epilogue=beta",
    "op=gemm,M=68,N=132,K=40",
    "op=linear,M=5,N=43,K=70,bias=1,activation=silu",
    "op=linear,M=37,N=43,K=21,dtype=float16,activation=gelu",
    "op=linear,M=37,N=43,K=21,dtype=float64,activation=gelu",
    "op=linear,M=3,N=43,K=21,dtype=float64,activation=silu",
]
ARCHES = ("gfx900", "gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1151", "gfx1201")
PROBLEMS = [*GEMMS, *STREAMING_PROBLEMS, *GRID_PROBLEMS]
# Each problem gets two of the targets. Every operation has a problem at an even place.
CASES = [
    (sweeps.slow if at % 2 else pytest.param)(ARCHES[(at + turn) % len(ARCHES)], one)
    for at, one in enumerate(PROBLEMS)
    for turn in (0, 3)
]


@pytest.mark.sweep
@pytest.mark.parametrize(("emulator", "fields"), CASES, indirect=["emulator"])
def test_one_variant_of_each_family(emulator, fields):
    check_in_exact_buffers(problem_of(fields), emulator)
