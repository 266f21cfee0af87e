"""Small cases of each family with ragged edges, for compute-sanitizer and Oclgrind.

Every buffer has its exact size, so those tools see any overrun. PyTorch is never imported.
"""

import pytest

from tests.support.gemm_cases import CASES, check_gemm_case, problem_of
from tests.support.oclgrind import assert_ragged_edges_clean, under_oclgrind
from warpwave.core import Target
from warpwave.ops import GEMM
from warpwave.ops.gemm.sm90 import wgmma_unaligned


@pytest.mark.parametrize("name", CASES)
def test_ragged_edges(device, name):
    check_gemm_case(device, name)


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("wgmma_unaligned-m192-n128-split_k2", "dtype=bfloat16,M=405,N=104,K=970,trans_a=T"),
        ("wgmma_unaligned-m64-n128-split_k1", "dtype=float16,M=55,N=261,K=458,epilogue=beta"),
    ],
)
def test_odd_lines_are_read_where_they_lie(cuda, monkeypatch, name, fields):
    monkeypatch.setattr(wgmma_unaligned, "_LEAST_ODD_BYTES", 0)
    monkeypatch.setitem(CASES, name, fields)
    check_gemm_case(cuda, name)
    problem = problem_of(fields)
    variant = GEMM.variant(name, problem, cuda.target)
    assert not GEMM.plan(variant, problem, GEMM.operands(problem), cuda.target).scratch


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
