"""Small cases of each 16-bit family with ragged edges, cheap enough for compute-sanitizer:

    compute-sanitizer --tool memcheck --error-exitcode 1 python -m pytest THIS_FILE

Host arrays are copied into allocations of their exact size, so memcheck sees any overrun, and
PyTorch is never imported.
"""

import pytest

import warpwave as ww
from tests.support.linear import family_of, mismatch, operands, reference, variant_names
from warpwave.ops import LINEAR
from warpwave.ops.gemm.family import TensorCoreFamily
from warpwave.ops.gemm.linear.problem import LinearProblem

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
