"""Small cases of each 16-bit family with ragged edges, cheap enough for compute-sanitizer:

    compute-sanitizer --tool memcheck --error-exitcode 1 python -m pytest THIS_FILE

Host arrays are copied into allocations of their exact size, so memcheck sees any overrun, and
PyTorch is never imported.
"""

import math

import numpy as np
import pytest

import warpwave as ww
from tests.support.linear import family_of, mismatch, operands, reference, variant_names
from warpwave.ops import LINEAR
from warpwave.ops.gemm import family as family_module
from warpwave.ops.gemm.family import TensorCoreFamily
from warpwave.ops.gemm.linear.problem import LinearProblem
from warpwave.ops.gemm.sm90.wgmma_persistent import WgmmaPersistent
from warpwave.ops.gemm.sm90.wgmma_swapped import WgmmaSwapped
from warpwave.runtime import dispatch

KINDS = [
    pytest.param(family, is_fused, id=f"{family.family}-{'fused' if is_fused else 'plain'}")
    for family in LINEAR.families
    for is_fused in (False, True)
    if issubclass(family, TensorCoreFamily)
    and family.serves(LinearProblem(8, 16, 8, gated=is_fused, residual=is_fused).gemm)
]
# K is long enough to split and to wrap a pipeline round. The last two sizes are unaligned.
CASES = [
    ((13, 136, 2072), {"extremes": True}),
    ((133, 264, 1048), {"extremes": True}),
    ((70, 76, 522), {"extremes": True}),
    ((5, 75, 203), {}),
]


@pytest.mark.parametrize(("family", "is_fused"), KINDS)
def test_ragged_edges(cuda, family, is_fused):
    if not family.runs_on(cuda.target):
        pytest.skip(f"needs another GPU than {cuda.target.arch}")
    outcomes = {}
    for (m, n, k), sampling in CASES:
        size, sampling = (m, n * (1 + is_fused), k), {"families": [family], **sampling}
        fused = {"gated": True, "residual": operands(m, 1, n)[0]} if is_fused else {}
        for name in variant_names(*operands(*size), device=cuda, sampling=sampling, **fused):
            # New values each time, since fresh memory may hold the last variant's result.
            arrays = operands(*size, seed=len(outcomes))
            result = ww.linear(*arrays, device=cuda, variant=name, **fused)
            outcomes[size, name] = mismatch(result, *reference(*arrays, **fused))
    assert {family_of(name) for _, name in outcomes} == {family.family}
    assert not {case: failure for case, failure in outcomes.items() if failure}


# The first two take more than one wave of tiles.
@pytest.mark.parametrize(
    ("variant", "m", "n"),
    [
        (WgmmaPersistent(128, 224, 2, 1, 16, 1, 8, 8), 250, 15_304),
        (WgmmaSwapped(128, 1, 2), 123, 17_400),
        (WgmmaPersistent(128, 128, 1, 2, 16, 1, 8, 8), 120, 520),
    ],
)
def test_the_epilogue_borrows_a_stage(cuda, monkeypatch, variant, m, n):
    if not variant.runs_on(cuda.target):
        pytest.skip(f"needs another GPU than {cuda.target.arch}")
    x, weight, bias = operands(m, n, 1048)

    def run():
        problem = ww.explain(ww.linear, x, weight, bias, device=cuda).problem
        (launch,) = LINEAR.plan(variant, problem, LINEAR.operands(problem), cuda.target).launches
        dispatch.forget()
        return launch.shared_bytes, ww.linear(x, weight, bias, device=cuda, variant=variant.name)

    monkeypatch.setattr(family_module, "_L2_BYTES", math.inf)
    usual_bytes, usual = run()
    monkeypatch.setattr(family_module, "_L2_BYTES", 0)
    borrowing_bytes, result = run()
    assert borrowing_bytes > usual_bytes and np.array_equal(result, usual)
    assert not mismatch(result, *reference(x, weight, bias))
