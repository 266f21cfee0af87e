"""Small cases of NVIDIA's families for quantised operands, cheap enough for compute-sanitizer.

Host arrays are copied into allocations of their exact size, so memcheck sees any overrun.
"""

import numpy as np
import pytest

import warpwave as ww
from tests.support.linear import BF16, mismatch, reference
from tests.support.quantized import drawn

DIRECT = "quantized_direct-m{}-n{}-warps3-l2_prefetch2-pdl_trigger1"
SPLIT_K = "-m{}-n{}-split_k{}-ctas_per_sm2-l2_prefetch8-pdl_trigger4"
PERSISTENT = (
    "quantized_persistent-m128-n{}-cluster_m2-cluster_n1-group_m16-ctas_per_sm1"
    "-l2_prefetch8-pdl_trigger8"
)
OF_BOTH = [
    (13, DIRECT.format(8, 16)),
    (13, "quantized_splitk" + SPLIT_K.format(16, 48, 3)),
    (70, "quantized_splitk" + SPLIT_K.format(48, 128, 1)),
    (70, "quantized_mma-m64-n128-stages3"),
    (140, PERSISTENT.format(256)),
]
OF_WEIGHTS = [
    (13, DIRECT.format(8, 32)),
    (70, "mma_mixed_input-m64-n128-stages3-split_k3"),
    (140, "mma_mixed_input-m128-n128-stages4-split_k1"),
    (13, "mixed_input" + SPLIT_K.format(16, 112, 3)),
    (140, "mixed_input" + SPLIT_K.format(128, 64, 1)),
]
# Long enough to wrap a pipeline round, with a partial last block of scales.
N, K = 192, 2448


def assert_right(cuda, x, weight, variant, gated):
    if (
        not variant.startswith(("quantized_direct", "quantized_mma", "mma_"))
        and cuda.target.arch != "sm_90a"
    ):
        pytest.skip(f"needs another GPU than {cuda.target.arch}")
    result = ww.linear(x[0], weight[0], gated=gated, device=cuda, variant=variant)
    exact = reference(x[1], weight[1], gated=gated)[0]
    assert not mismatch(result, exact, 0.02 * abs(exact).max())


@pytest.mark.parametrize(("m", "variant"), OF_BOTH)
@pytest.mark.parametrize("is_blockwise", [False, True])
def test_two_8bit_operands(cuda, is_blockwise, m, variant):
    format, *blocks = ("fp8", (1, 128), (32, 128)) if is_blockwise else ("int8", None, None)
    x, weight = (
        drawn((rows, K), format, block) for rows, block in zip((m, N), blocks, strict=True)
    )
    assert_right(cuda, x, weight, variant, gated=is_blockwise)


@pytest.mark.parametrize(("m", "variant"), OF_WEIGHTS)
@pytest.mark.parametrize("format", ["fp8", "int4"])
def test_quantised_weights(cuda, format, m, variant):
    x, is_int4 = np.random.default_rng(0).standard_normal((m, K)).astype(BF16), format == "int4"
    weight = drawn((N, K), format, scale_dtype=BF16, zero_points=is_int4)
    assert_right(cuda, (x, x), weight, variant, gated=is_int4)
