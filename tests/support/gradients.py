"""Calls that have gradients, and the same calls in PyTorch's own float64 operations."""

import itertools
from typing import NamedTuple

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import warpwave as ww
from tests.support.pytorch import exact

_NUMPY_MODES = {"reflect": "symmetric", "nearest": "edge", "mirror": "reflect", "wrap": "wrap"}
MODES = ("constant", *_NUMPY_MODES)


class Case(NamedTuple):
    operation: str
    shapes: dict  # of the arrays, by name
    options: dict

    def __call__(self, *arrays, **more):
        named = dict(zip(self.shapes, arrays, strict=True))
        return getattr(ww, self.operation)(**named, **self.options, **more)

    def __str__(self):
        items = (self.shapes | self.options).items()
        return f"{self.operation}({','.join(f'{k}={v}' for k, v in items)})".replace(" ", "")

    def exact(self, *tensors):
        named = dict(zip(self.shapes, tensors, strict=True))
        return _REFERENCES[self.operation](**named, **self.options)

    def values(self, is_complex=False):
        return [random(shape, at, is_complex) for at, shape in enumerate(self.shapes.values())]

    def gradients(self, values, seed):
        """In PyTorch's convention."""
        tensors = [torch.tensor(one, requires_grad=True) for one in values]
        found = torch.autograd.grad(self.exact(*tensors), tensors, torch.tensor(seed))
        return [one.numpy(force=True) for one in found]


def random(shape, seed, is_complex=False):
    """In float64, but exact in every type."""
    parts = np.random.default_rng(seed).integers(-127, 128, (2, *shape)) / 128
    return np.asarray(parts[0] + 1j * parts[1] if is_complex else parts[0])


def assert_near(found, expected, roundoff):
    """Within that much of the largest element."""
    assert found.shape == expected.shape
    slack = roundoff * np.abs(expected).max(initial=0)
    np.testing.assert_allclose(found, expected, rtol=0, atol=slack)


def _rms_norm(x, weight, eps):
    return torch.rms_norm(x, weight.shape, weight, eps)


def _linear(x, rms_weight=None, rms_eps=0, out_dtype=None, **others):
    return exact(x if rms_weight is None else _rms_norm(x, rms_weight, rms_eps), **others)


def _gemm(a, b, c=0, alpha=1, beta=0, trans_a="N", trans_b="N"):
    def applied(letter, array):
        array = array.conj() if letter == "C" else array
        return array.mT if letter != "N" and array.ndim > 1 else array

    return alpha * applied(trans_a, a) @ applied(trans_b, b) + beta * c


def _correlate(image, weights, mode, cval=0):
    margins = [(side // 2, (side - 1) // 2) for side in weights.shape]
    if mode == "constant":
        padded = F.pad(image, (*margins[1], *margins[0]), value=cval)
    else:
        places = np.pad(np.arange(image.numel()).reshape(image.shape), margins, _NUMPY_MODES[mode])
        padded = image.flatten()[places]
    return F.conv2d(padded[None], weights[None, None])[0]


def _scan(x, axis=None, exclusive=False, dtype=None):
    x = x.flatten() if axis is None or not x.ndim else x
    return x.cumsum(axis or 0) - x * exclusive


def _reduce(x, axis=None, keepdims=False, dtype=None):
    return 1 * x if axis == () else x.sum(axis, keepdims)


_REFERENCES = {
    "linear": _linear,
    "rms_norm": _rms_norm,
    "matmul": _gemm,
    "gemm": _gemm,
    "conv2d": lambda x, **others: F.conv2d(x, **others),
    "correlate": _correlate,
    "reduce": _reduce,
    "scan": _scan,
    "transpose": lambda x, axes=None: x.permute(axes or tuple(reversed(range(x.ndim)))),
}


def case(operation, **arguments):
    """A list is the shape of an array."""
    shapes = {name: tuple(one) for name, one in arguments.items() if isinstance(one, list)}
    return Case(operation, shapes, {k: v for k, v in arguments.items() if k not in shapes})


FUSED = {"bias": [4], "residual": [3, 2], "rms_weight": [4], "rms_eps": 0.1, "gated": True}
# One for each operation, with as many of its arguments as fit together.
TYPICAL = [
    case("linear", x=[3, 4], weight=[4, 4], activation="silu", **FUSED),
    case("rms_norm", x=[3, 4], weight=[4], eps=0.1),
    case("matmul", a=[2, 3, 4], b=[4, 4]),
    case("gemm", a=[4, 3], b=[4, 4], c=[4], alpha=0.5, beta=-2, trans_a="T"),
    case("conv2d", x=[2, 4, 5, 6], weight=[4, 2, 3, 3], bias=[4], padding=1, groups=2),
    case("correlate", image=[7, 6], weights=[3, 2], mode="reflect"),
    case("reduce", x=[3, 4, 2], axis=(0, -1)),
    case("scan", x=[3, 4], axis=1, exclusive=True),
    case("transpose", x=[3, 4, 2], axes=(2, 0, 1)),
]


def slow_but(*quick):
    """The typical calls as parameters, of which only those of these operations always run."""
    return [
        pytest.param(
            one, id=one.operation, marks=() if one.operation in quick else pytest.mark.slow
        )
        for one in TYPICAL
    ]


LINEARS = [
    *(
        case("linear", x=[3, 4], weight=[4, 4], activation=activation, **fused)
        for activation in (None, "relu", "gelu", "gelu_tanh", "silu")
        for fused in (FUSED, {"bias": [4]})
    ),
    case("linear", x=[2, 3, 4], weight=[2, 4], bias=[], residual=[2, 3, 2]),
    case("linear", x=[3, 4], weight=[4], bias=[1], activation="silu"),
    case("linear", x=[0, 4], weight=[2, 4], bias=[2]),
]
_PAIRS = [
    *(([4], [4]), ([4], [2, 4, 3]), ([2, 3, 4], [4]), ([3, 4], [2, 2, 4, 5])),
    *(([2, 1, 3, 4], [3, 4, 2]), ([1, 3, 4], [1, 1, 4, 2]), ([0, 3, 4], [4, 2]), ([3, 0], [0, 2])),
]
# For complex operands.
GEMMS = [
    *(case("matmul", a=a, b=b) for a, b in _PAIRS),
    *(
        case(
            "gemm",
            a=[2, 1, *([3, 4] if left == "N" else [4, 3])],
            b=[3, *([4, 2] if right == "N" else [2, 4])],
            **{"c": [3, 1], "alpha": 0.5 - 2j, "beta": 1 + 3j, "trans_a": left, "trans_b": right},
        )
        for left, right in itertools.product("NTC", "NTC")
    ),
    case("gemm", a=[4], b=[2, 3, 4], c=[3], alpha=2j, trans_a="C", trans_b="T"),
    case("gemm", a=[4, 3], b=[4], c=[3], beta=1, trans_a="C", trans_b="C"),
]
CONVOLUTIONS = [
    case("conv2d", x=[2, 4, 7, 8], weight=[6, 2, 3, 2], stride=(2, 3), padding=(1, 0), groups=2),
    case("conv2d", x=[3, 6, 7], weight=[2, 3, 2, 4], bias=[2], padding="same", dilation=(3, 1)),
    case("conv2d", x=[3, 9, 7], weight=[6, 1, 3, 2], stride=2, dilation=2, groups=3),
    case("conv2d", x=[2, 2, 4, 5], weight=[3, 2, 2, 3], padding=(3, 1)),
    case("conv2d", x=[2, 3, 4, 5], weight=[2, 3, 1, 1], bias=[2], padding="valid"),
    case("conv2d", x=[0, 3, 4, 5], weight=[2, 3, 3, 3], bias=[2]),
]
CORRELATIONS = [
    case("correlate", image=image, weights=weights, mode=mode, cval=0.75)
    for mode in MODES
    for image, weights in (([11, 7], [5, 3]), ([9, 6], [4, 1]), ([2, 1], [7, 4]))
]
PRIMITIVES = [
    *(case("reduce", x=[2, 3, 4], axis=axis) for axis in (None, 1, ())),
    *(case("reduce", x=[2, 3, 4], axis=axis, keepdims=True) for axis in (None, (-1, 0))),
    case("reduce", x=[], axis=0),
    case("reduce", x=[0, 3], axis=0),
    *(
        case("scan", x=[2, 3, 4], axis=axis, exclusive=exclusive)
        for axis in (None, 0, -2)
        for exclusive in (False, True)
    ),
    case("scan", x=[], axis=-1),
    *(case("transpose", x=[2, 3, 4], axes=axes) for axes in (None, (-2, 2, 0))),
    case("transpose", x=[], axes=()),
]
# Their gradients have so many terms that a 16-bit accumulator would show.
LONG_SUMS = [
    case("matmul", a=[64, 3, 8], b=[8, 8]),
    case("gemm", a=[8, 300], b=[8, 8], c=[8], alpha=0.3, beta=0.3, trans_a="T"),
    case("conv2d", x=[64, 8, 5, 5], weight=[8, 8, 3, 3], bias=[8], padding=1),
    case("conv2d", x=[64, 8, 5, 5], weight=[8, 8, 3, 3], stride=2),
    case("rms_norm", x=[300, 8], weight=[8], eps=0.1),
    case("reduce", x=[3, 300], axis=1, dtype="float32"),
    case("scan", x=[1000]),
    case("scan", x=[1000], dtype="float32"),
]
