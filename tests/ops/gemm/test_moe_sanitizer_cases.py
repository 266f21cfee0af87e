"""Small cases of NVIDIA's grouped families, cheap enough for compute-sanitizer.

Host arrays are copied into allocations of their exact size, so memcheck sees any overrun.
"""

import numpy as np
import pytest

import warpwave as ww
from tests.support.experts import exact_grouped, exact_moe, grouped, mixture, plain
from tests.support.linear import mismatch
from warpwave.ops import GROUPED_LINEAR
from warpwave.runtime.drivers import DRIVERS

DIRECT = "-warps3-l2_prefetch2-pdl_trigger1"
CASES = [
    (None, "grouped_direct-m8-n16" + DIRECT),
    (None, "grouped_mma-m64-n128-stages3"),
    (None, "grouped_wgmma-m64-n128-cluster2"),
    (None, "grouped_wgmma-m176-n256-cluster1"),
    ("int4", "grouped_quantized_direct-m2-n16" + DIRECT),
    ("int4", "grouped_mma_mixed_input-m32-n128-stages3"),
    ("int4", "grouped_mixed_input-m16-n256"),
    ("fp8 128x128", "grouped_mixed_input-m128-n128"),
]


@pytest.fixture(params=CASES, ids=lambda case: case[1])
def case(request, cuda):
    needs_hopper = request.param[1].startswith(("grouped_wgmma", "grouped_mixed"))
    if needs_hopper and cuda.target.arch != "sm_90a":
        pytest.skip(f"needs another GPU than {cuda.target.arch}")
    return request.param


@pytest.mark.parametrize("tokens", [1, 150])
def test_moe(cuda, case, tokens):
    """With more tiles than SMs, so that a persistent CTA wraps its pipeline round."""
    scheme, variant = case
    arguments = mixture(tokens, 1064, 136, 30, 2, scheme)
    arguments["expert_ids"][::2, 0], arguments["expert_ids"][::7, 1] = 29, 30
    result = ww.moe(**plain(arguments), device=cuda, variant=f"{variant}+{variant}")
    assert not mismatch(result, *exact_moe(**arguments))


def test_offsets_out_of_order_and_past_the_end(cuda, case, monkeypatch):
    monkeypatch.delitem(DRIVERS, GROUPED_LINEAR)  # which would refuse them
    arguments = grouped([10, 10, 10, 11], 131, 200, case[0])
    arguments["offsets"] = np.array([-5, 30, 7, 2**33])
    result = ww.grouped_linear(**plain(arguments), device=cuda, variant=case[1])
    assert not mismatch(result, *exact_grouped(**arguments))
