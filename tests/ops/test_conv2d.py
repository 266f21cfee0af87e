import math

import numpy as np
import pytest

import warpwave as ww
from tests.support.linear import BF16, F16, F32, Guarded, Layout, libraries_on, mismatch
from tests.support.streaming import (
    blank,
    drawn_layout,
    drawn_values,
    placed,
    result_of,
    seeded_calls,
)
from warpwave.arrays import library_of
from warpwave.ops import CONV2D
from warpwave.ops.conv2d.problem import in_layout
from warpwave.ops.conv2d.winograd import Winograd
from warpwave.ops.gemm.family import Family
from warpwave.ops.gemm.op import GEMM_FAMILIES

torch = pytest.importorskip("torch")

X = np.random.default_rng(0).standard_normal((2, 8, 9, 10)).astype(F32)
WEIGHT = np.random.default_rng(1).standard_normal((6, 8, 3, 2)).astype(F32)
# Some device is never offered these for small 16-bit or float32 operands. Other tests name them.
NOT_OFFERED = (
    *("mma_double", "pipelined", "skinny"),
    *("wgmma_persistent_splitk", "mma_splitk", "mma_implicit_splitk"),
    *("wgmma_bf16x3", "mma_bf16x3", "mma_implicit_bf16x3"),
)
FAMILIES = [f for f in CONV2D.families if f.family not in NOT_OFFERED]


def by_pytorch(x, weight, bias=None, **settings):
    """The exact result, and how far summing in float32 may take one from it."""

    def convolved(change):
        operands = (
            a if a is None else torch.tensor(change(a.astype("d"))) for a in (x, weight, bias)
        )
        return torch.nn.functional.conv2d(*operands, **settings).numpy()

    roundings = 8 + math.sqrt(math.prod(weight.shape[1:])) / 2
    return convolved(np.array), np.nan_to_num(convolved(abs)) * roundings * 2.0**-23


def assert_convolved(result, *operands, **settings):
    failure = mismatch(result, *by_pytorch(*operands, **settings))
    assert failure is None, failure


def channels_last(values):
    return np.ascontiguousarray(np.moveaxis(values, -3, -1)).swapaxes(-1, -2).swapaxes(-2, -3)


def drawn_call(draw, family):
    """The shapes of x and weight, and the settings."""
    images, height, width = draw.choice((1, 1, 3)), *draw.choices((1, 2, 7, 12, 19), k=2)
    channels, filters = draw.choices((1, 3, 8, 20, 64, 72), k=2)
    if issubclass(family, Family):
        return (images, channels, height, width), (filters, channels, 1, 1), {}
    if family is Winograd:
        side = draw.choice((3, 5))
        padding = [side // 2 + draw.randrange(2) for _ in "yx"]
        return (
            (images, channels, height, width),
            (filters, channels, side, side),
            {"padding": padding},
        )
    groups = draw.choice((1, 1, 2, 24))
    if groups == 24:
        channels, filters = 1, draw.choice((1, 1, 2))
    window, stride, dilation = (
        draw.choices(v, k=2) for v in ((1, 2, 3, 5), (1, 1, 2, 3), (1, 1, 2))
    )
    padding = [
        draw.randrange(3) + (side - 1) * gap // 2 + 1
        for side, gap in zip(window, dilation, strict=True)
    ]
    padding = draw.choice((padding, padding, "same", 0 if min(height, width) > 9 else padding))
    settings = {"stride": 1 if padding == "same" else stride, "padding": padding}
    settings |= {"dilation": dilation, "groups": groups}
    return (
        (images, groups * channels, height, width),
        (groups * filters, channels, *window),
        settings,
    )


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.family)
def test_seeded_calls_match_pytorch(device, family):
    is_built_on_gemm = issubclass(family, Family | Winograd)
    for draw, pick in seeded_calls(family, device, 4 if is_built_on_gemm else 12):
        *shapes, settings = drawn_call(draw, family)
        dtype, is_last = draw.choice((F32, BF16, F16)), draw.random() < 0.5

        def place(values, draw=draw, is_last=is_last):
            layout = drawn_layout(draw, values.shape)
            if values.ndim == 4 and draw.random() < 0.7:
                layout = Layout(in_layout(values.shape, "float32", is_last).strides)
            return placed(values, device, layout)

        shapes += [shapes[1][:1]] * draw.randrange(2)
        values = [drawn_values(draw, shape, dtype) for shape in shapes]
        (x, *others), expected = map(place, values), by_pytorch(*values, **settings)
        out, others = place(blank(expected[0].shape, dtype)), [other.array for other in others]
        if variant := pick(ww.conv2d, x.array, *others, out=out.array, **settings):
            result = result_of(ww.conv2d, x, out, *others, variant=variant, **settings)
            assert mismatch(result, *expected) is None, (variant, shapes, settings)


@pytest.mark.parametrize("is_last", [False, True])
def test_depthwise_in_packets(device, is_last):
    x, weight = X.astype(BF16), WEIGHT[:1].swapaxes(0, 1).astype(BF16)
    x, variant = channels_last(x) if is_last else x, f"direct-pixels4-filters{8 if is_last else 1}"
    settings = {"stride": 2, "padding": 1, "groups": 8}
    operands = (x, weight, x[0, :, 0, 0])
    arrays = [placed(a, device, Layout(tuple(s // 2 for s in a.strides))).array for a in operands]
    result = ww.conv2d(*arrays, **settings, variant=variant)
    assert_convolved(library_of(type(result)).to_host(result).astype(BF16), *operands, **settings)


def test_a_pointwise_convolution_is_a_matrix_product(device):
    weight, bias = WEIGHT[..., :1, :1], WEIGHT[:, 0, 1, 1]
    for x in (X, channels_last(X), X[0]):
        name = ww.explain(ww.conv2d, x, weight, bias, device=device).variant
        assert any(family.parse(name) for family in GEMM_FAMILIES)
        assert_convolved(ww.conv2d(x, weight, bias, device=device), x, weight, bias)


def test_the_result_has_the_layout_and_the_library_of_x(device):
    for values in (X, channels_last(X), channels_last(X[0])):
        is_last = values.strides[-3] == 4
        assert (ww.conv2d(values, WEIGHT, device=device).strides[-3] == 4) == is_last
        for library in libraries_on(device):
            layout = Layout(tuple(stride // 4 for stride in values.strides))
            x, weight = Guarded(values, library, device, layout), Guarded(WEIGHT, library, device)
            for variant in (None, "vendor") if library in ("numpy", "torch") else (None,):
                result = ww.conv2d(x.array, weight.array, variant=variant)
                holder = library_of(type(x.array))
                assert (holder.tensor(result, "result").strides[-3] == 1) == is_last
                assert_convolved(holder.to_host(result), values, WEIGHT)


def test_a_nan_reaches_only_the_windows_that_hold_it(device):
    x = X.astype(F16)
    x[1, 2, 0, 9] = np.nan
    for variant in {
        n.split("-")[0]: n for n in ww.variants(ww.conv2d, x, x, device=device)
    }.values():
        result = ww.conv2d(x, WEIGHT.astype(F16), padding=1, device=device, variant=variant)
        assert np.isnan(result).sum() == 6 * 2 * 2, variant


def test_empty_operands(device):
    assert ww.conv2d(X[:0], WEIGHT, device=device).shape == (0, 6, 7, 9)
    assert ww.conv2d(X[:0], WEIGHT[..., :1, :1], device=device).shape == (0, 6, 9, 10)
    assert ww.conv2d(X, WEIGHT[:0], device=device).shape == (2, 0, 7, 9)
    bias = WEIGHT[:, 0, 0, 0]
    for weight in (WEIGHT[:, :0], WEIGHT[:, :0, :1, :1]):
        assert (ww.conv2d(X[:, :0], weight, bias, device=device) == bias[:, None, None]).all()


@pytest.mark.parametrize(
    ("arguments", "options", "error", "words"),
    [
        ((X[0, 0], WEIGHT), {}, ValueError, r"x has shape \(9, 10\)"),
        ((X.astype("d"), WEIGHT), {}, TypeError, "x has dtype float64"),
        ((X, WEIGHT.astype(F16)), {}, TypeError, "weight has dtype float16"),
        ((X, None), {}, TypeError, "weight=None"),
        ((X, WEIGHT[0]), {}, ValueError, r"weight has shape \(8, 3, 2\)"),
        ((X, WEIGHT[:, :4]), {}, ValueError, "needs 4 channels"),
        ((X, WEIGHT[:, :2]), {"groups": 4}, ValueError, "groups=4"),
        ((X, WEIGHT), {"groups": 0}, ValueError, "groups=0"),
        ((X, WEIGHT, X[0, 0, 0]), {}, ValueError, r"bias has shape \(10,\)"),
        ((X, WEIGHT), {"stride": 0}, ValueError, "stride="),
        ((X, WEIGHT), {"stride": (1, 2, 3)}, TypeError, r"stride=\(1, 2, 3\)"),
        ((X, WEIGHT), {"dilation": 1.0}, TypeError, "dilation=1.0"),
        ((X, WEIGHT), {"padding": -1}, ValueError, "padding=-1"),
        ((X, WEIGHT), {"padding": "full"}, ValueError, "padding='full'"),
        ((X, WEIGHT), {"padding": "same", "stride": 2}, ValueError, "needs a stride of 1"),
        ((X, WEIGHT), {"dilation": 5}, ValueError, "it spans 11x6, and the image is 9x10"),
        ((X, WEIGHT), {"padding": 2**40}, ValueError, "too large"),
    ],
)
def test_bad_arguments_are_named(cpu, arguments, options, error, words):
    with pytest.raises(error, match=words):
        ww.conv2d(*arguments, **options)
