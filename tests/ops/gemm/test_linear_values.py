"""Every family of `linear` against float64: sizes, types, epilogues and special values."""

import numpy as np
import pytest

from tests import sweeps
from tests.support.linear import BF16, F16, F32, ONE_EACH, check, mismatch, operands, reference

# Some families take only few rows, and others differ once there are several tiles of them.
FEW_AND_MANY_ROWS = pytest.mark.parametrize("m", [7, 133])


@pytest.mark.parametrize(
    ("m", "n", "k"),
    [
        *((16, n, 192) for n in (128, 576, 2112, 2880)),
        (1, 1536, 128),
        (130, 293, 237),
        (10, 500, 64),
        (1, 1, 1),
        (3, 1, 4099),
        (257, 3, 7),
        (17, 65, 8),
        (63, 127, 1032),
        pytest.param(256, 256, 256, marks=pytest.mark.large),
    ],
)
def test_sizes(device, m, n, k):
    check(device, *operands(m, n, k), sampling={"seeded": 2})


@pytest.mark.parametrize(
    ("m", "n", "k"),
    [
        (5, 77, 2600),
        pytest.param(32, 512, 7168, marks=[pytest.mark.large, pytest.mark.slow]),
        pytest.param(150, 270, 1096, marks=pytest.mark.large),
    ],
)
def test_largest_tiles_and_splits_keep_float32_accuracy(device, m, n, k):
    sampling = {"best": 0, "extremes": True}
    check(device, *operands(m, n, k), out_dtype=F32, sampling=sampling)


@pytest.mark.large
def test_more_rows_than_a_grid_has_in_y(device):
    check(device, *operands((65_537, 1), 16, 12), sampling={"seeded": 0})


def test_more_tiles_than_multiprocessors(cuda):
    check(cuda, *operands(2100, 4200, 328))


@pytest.mark.parametrize(
    ("dtype", "out_dtype", "has_bias", "activation"),
    [
        (BF16, BF16, False, None),
        (BF16, F16, True, "relu"),
        (BF16, F32, True, "gelu"),
        sweeps.slow(BF16, BF16, False, "silu"),
        sweeps.slow(F16, F16, True, "gelu"),
        (F16, F32, True, "silu"),
        sweeps.slow(F16, BF16, False, "relu"),
        (F16, BF16, False, "gelu_tanh"),
    ],
    ids=str,
)
def test_epilogues_with_nan_and_infinity(device, dtype, out_dtype, has_bias, activation):
    for m in (7, 133):
        x, weight, bias = operands(m, 75, 136, dtype)
        x[0] *= 4  # reaches the activations' tails
        x[1] *= 2000  # and where their exponentials overflow
        x[2, 5], x[3, -1], weight[70, 0] = np.nan, np.inf, np.nan
        options = {"activation": activation, "out_dtype": out_dtype}
        check(device, x, weight, bias if has_bias else None, sampling=ONE_EACH, **options)


@FEW_AND_MANY_ROWS
@pytest.mark.parametrize("k", [136, 131])
def test_nan_and_infinity_reach_only_their_own_row_or_column(device, m, k):
    x, weight, bias = operands(m, 72, k)
    x[0, 0], x[2, -1], x[-1, 3] = np.nan, np.inf, -np.inf
    x[4, 8:10] = np.inf, -np.inf  # NaN where the two weights agree in sign
    weight[1, -1] = 0  # NaN against the infinity
    weight[9, 0], weight[-1, -1] = np.inf, np.nan
    bias[20:23] = np.nan, np.inf, -np.inf
    check(device, x, weight, bias)


@FEW_AND_MANY_ROWS
@pytest.mark.parametrize("dtype", [BF16, F16], ids=str)
def test_result_is_the_exact_sum_rounded_once(device, m, dtype):
    """Whole numbers sum exactly in float32 but not in 16 bits, and many sums are ties."""
    whole = np.random.default_rng(0).integers
    x, weight, bias = (whole(-31, 32, shape).astype(dtype) for shape in ((m, 1032), (72, 1032), 72))
    x[0], weight[0], weight[1] = 31, 31, -31  # past the largest float16
    check(device, x, weight, bias, exact_sums=True, sampling=ONE_EACH)


def test_subnormal_float16_is_neither_flushed_on_loading_nor_on_storing(device):
    x = (np.arange(-64, 64).reshape(8, 16) * 2.0**-24).astype(F16)
    weight, bias = np.eye(16, dtype=F16), np.full(16, 2.0**-24, F16)
    check(device, x, weight, bias, exact_sums=True, sampling=ONE_EACH)


def test_bfloat16_keeps_its_whole_range(device):
    x, weight, bias = operands(7, 72, 136)
    check(device, x * BF16.type(2.0**100), weight * BF16.type(2.0**-100), bias, sampling=ONE_EACH)


@pytest.mark.parametrize(
    ("rows", "n", "k"),
    [((), 24, 40), ((2, 3), 24, 40), ((2, 1, 3, 2, 1), 5, 9), ((5,), 24, 0), ((150,), 9, 0)],
    ids=str,
)
def test_any_number_of_axes_and_an_empty_sum(device, rows, n, k):
    check(device, *operands(rows, n, k), sampling=ONE_EACH)


@pytest.mark.parametrize("rows", [(), (5,), (2, 3)], ids=str)
def test_a_weight_of_one_axis_leaves_no_axis_behind(device, rows):
    x, weight, bias = operands(rows, 1, 40)
    check(device, x, weight[0], bias.reshape(()), sampling=ONE_EACH)


@pytest.mark.parametrize("shape", [(), (1,)], ids=str)
def test_a_single_bias_is_broadcast(device, shape):
    x, weight, bias = operands(7, 72, 136)
    check(device, x, weight, bias[:1].reshape(shape), sampling=ONE_EACH)


@pytest.mark.parametrize("spoilt", [np.nan, np.inf, "one step"])
def test_the_comparison_of_these_tests_notices_one_element(spoilt):
    exact, slack = reference(*operands(7, 72, 136))
    result = exact.astype(BF16)
    assert mismatch(result, exact, slack) is None
    if spoilt == "one step":
        result.view(np.uint16)[3, 4] += 1
    else:
        result[3, 4] = spoilt
    assert mismatch(result, exact, slack).startswith("1 of 504 wrong, from (3, 4)")
