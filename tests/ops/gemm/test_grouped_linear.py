"""`grouped_linear`: every family, against float64."""

import numpy as np
import pytest

import warpwave as ww
from tests.support.experts import SCHEMES, check, exact_grouped, grouped, normal, plain
from tests.support.linear import BF16, F16, F32, mismatch
from tests.support.quantized import drawn
from warpwave.ops import GROUPED_LINEAR

COUNTS = [0, 3, 37, 0, 0, 1, 16, 0]


@pytest.mark.parametrize("scheme", [None, *SCHEMES])
def test_every_format(device, scheme):
    check(device, ww.grouped_linear, **grouped(COUNTS, 136, 400, scheme, spare=5))


@pytest.mark.large
@pytest.mark.parametrize("scheme", [None, "int4"])
def test_groups_of_many_tiles(device, scheme):
    check(device, ww.grouped_linear, **grouped([1700, 0, 193, 90], 264, 136, scheme))


@pytest.mark.parametrize(("n", "k"), [(1, 1), (21, 67), (40, 0)])
def test_sizes_that_no_vector_divides(device, n, k):
    arguments = grouped([2, 0, 19], n, k, spare=1, gated=True)
    check(device, ww.grouped_linear, seeded=0, **arguments, bias=normal((3, 2 * n)))


@pytest.mark.parametrize(
    ("scheme", "dtype", "activation"),
    [(None, F16, "gelu"), (None, F32, "silu"), ("mxfp4", BF16, "swiglu_oai")],
)
def test_the_fused_arguments(device, scheme, dtype, activation):
    arguments = grouped(COUNTS, 72, 128, scheme, dtype, spare=2, gated=True)
    bias = (5 * normal((8, 144), F32)).astype(dtype)  # large enough to be clamped
    check(device, ww.grouped_linear, **arguments, bias=bias, activation=activation, out_dtype=F32)


@pytest.mark.parametrize("counts", [[9], [0, 0, 0], [0] * 300 + [20] + [1] * 211])
def test_one_group_none_with_rows_and_512(device, counts):
    check(device, ww.grouped_linear, seeded=0, **grouped(counts, 8, 16, spare=3))


def test_no_rows(device):
    assert ww.grouped_linear(**plain(grouped([0, 0], 8, 16)), device=device).shape == (0, 8)


def test_any_strides(device):
    arguments = grouped(COUNTS, 24, 32, spare=1)
    exact, given = exact_grouped(**arguments), plain(arguments)
    given["x"] = np.asfortranarray(given["x"])
    given["weights"] = given["weights"].swapaxes(1, 2).copy().swapaxes(1, 2)
    given["offsets"] = given["offsets"].astype(np.int64).repeat(2)[::2]
    names = ww.variants(ww.grouped_linear, **given, device=device)
    for name in {name.partition("-")[0]: name for name in names}.values():
        out = np.full(exact[0].shape, np.nan, BF16, order="F")
        ww.grouped_linear(**given, out=out, device=device, variant=name)
        assert not mismatch(out, *exact), name


def test_a_nan_stays_in_its_row_and_an_unused_weight_has_no_effect(device):
    arguments = grouped([5, 0, 6], 24, 72, spare=2)
    arguments["x"][[4, 11]] = arguments["weights"][0][1] = np.nan
    check(device, ww.grouped_linear, seeded=0, **arguments)


@pytest.mark.parametrize(
    "offsets", [[30, 10, 35], [-4, 20, 2**31 - 1], [2**40, 3, -(2**40)], [12, -(2**32) + 20, 13]]
)
def test_offsets_on_a_device_are_made_to_rise_within_the_rows(device, monkeypatch, offsets):
    arguments = grouped([10, 10, 20], 24, 32) | {"offsets": np.array(offsets)}
    monkeypatch.delitem(ww.runtime.drivers.DRIVERS, GROUPED_LINEAR)  # so that host arrays pass too
    check(device, ww.grouped_linear, seeded=0, **arguments)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"offsets": np.array([5, 3, 9])}, ValueError, r"offsets\[1\]=3: expected 5 or more"),
        ({"offsets": np.array([-1, 3, 9])}, ValueError, r"offsets\[0\]=-1: expected 0 or more"),
        ({"offsets": np.array([1, 3, 10])}, ValueError, "offsets ends at 10, but x has 9 rows"),
        (
            {"offsets": np.array([0, 1, 3, 9])},
            ValueError,
            r"expected \(3,\), with each group's end",
        ),
        ({"offsets": np.array([1.0, 3, 9])}, TypeError, "one of int32, int64"),
        ({"offsets": [1, 3, 9]}, TypeError, "offsets is of type list"),
        ({"x": normal((9, 40))}, ValueError, "expected 40 columns"),
        ({"x": normal((9, 32), F16)}, TypeError, "weights has dtype bfloat16 but x has"),
        ({"x": normal((3, 3, 32))}, ValueError, r"expected \(M, K\)"),
        ({"x": drawn((9, 32), "fp8")[0]}, TypeError, "a 16-bit x"),
        ({"weights": normal((8, 32))}, ValueError, "a matrix for each expert"),
        ({"weights": normal((2049, 1, 32))}, ValueError, "expected 1 to 2,048"),
        ({"weights": drawn((3, 8, 30), "int4")[0]}, ValueError, "expected 32 columns"),
        ({"weights": drawn((3, 8, 32), "int4", reordered=True)[0]}, TypeError, "reordering"),
        ({"weights": normal((3, 7, 32)), "gated": True}, ValueError, r"expected \(E, 2N, K\)"),
        ({"bias": normal((8,))}, ValueError, r"expected \(3, 8\)"),
        ({"activation": "swiglu_oai"}, ValueError, "it needs gated=True"),
    ],
)
def test_bad_input_is_named(cpu, change, error, message):
    with pytest.raises(error, match=message):
        ww.grouped_linear(**plain(grouped([1, 2, 6], 8, 32)) | change)
