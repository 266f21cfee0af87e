"""Small cases of each family with ragged edges, for compute-sanitizer and Oclgrind.

Every buffer has its exact size, so those tools see any overrun. PyTorch is never imported.
"""

import pytest

from tests.support.gemm_cases import CASES, check_gemm_case, problem_of
from tests.support.oclgrind import assert_ragged_edges_clean, under_oclgrind
from warpwave.core import Target
from warpwave.ops import GEMM


@pytest.mark.parametrize("name", CASES)
def test_ragged_edges(device, name):
    check_gemm_case(device, name)


def test_the_portable_kernels_are_clean_under_oclgrind():
    portable = sum(
        bool(GEMM.variant(n, problem_of(f), Target("opencl", "gpu"))) for n, f in CASES.items()
    )
    assert_ragged_edges_clean(__file__, portable)


def test_oclgrind_reports_a_missing_barrier(tmp_path):
    script = tmp_path / "racy.py"
    script.write_text("""
import sys
import numpy as np
import warpwave as ww
from warpwave.compile import opencl
sound = opencl.source_text
opencl.source_text = lambda kernel: sound(kernel).replace("ww_barrier();", "")
ones = np.ones((4, 4), "f")
ww.matmul(ones, ones, device=sys.argv[1], variant="shared-thread_m1")
""")
    assert "data race" in under_oclgrind(str(script), "{device}")[1]
