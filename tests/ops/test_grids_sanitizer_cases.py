"""Small cases of each family of conv2d, correlate, stencil and life, for compute-sanitizer and
Oclgrind. Every buffer has its exact size, so those tools see any overrun.
"""

import pytest

from tests.support.oclgrind import assert_ragged_edges_clean
from tests.support.small_cases import GRID_PROBLEMS, check_in_exact_buffers, problem_of
from warpwave.ops import CONV2D

_CONV = "op=conv2d,images=2,height=5,width=7,window=3,padding=1,bias=1"
# Paths of conv2d that the best variants of such small problems do not take.
NAMED_CASES = [
    (f"{_CONV},channels=9,filters=7", "patch-m32-n8-warps_m1-warps_n1-split_k2-stages1-early1"),
    (
        f"{_CONV},channels=20,filters=12,groups=4,dtype=bfloat16,layout=nhwc",
        "patch-m32-n8-warps_m2-warps_n2-split_k1-stages2-early0",
    ),
    (f"{_CONV},channels=3,filters=3,groups=3", "depthwise-rows4-pixels2-channels1"),
    (
        f"{_CONV},channels=72,filters=20,dtype=bfloat16",
        "wgmma_implicit_splitk-m32-n24-split_k3-ctas_per_sm2",
    ),
]


@pytest.mark.parametrize(("fields", "name"), [*((f, None) for f in GRID_PROBLEMS), *NAMED_CASES])
def test_ragged_edges(device, fields, name):
    problem = problem_of(fields)
    variant = name and CONV2D.variant(name, problem, device.target)
    if name and name.startswith("wgmma") and device.target.arch != "sm_90a":
        pytest.skip(f"needs sm_90a, not {device}")
    check_in_exact_buffers(problem, device, name and [variant])


@pytest.mark.slow
def test_the_kernels_are_clean_under_oclgrind():
    portable = [name for _, name in NAMED_CASES if not name.startswith("wgmma")]
    assert_ragged_edges_clean(__file__, len(GRID_PROBLEMS) + len(portable))
