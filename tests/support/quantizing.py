"""The rules of `ww.quantize` in NumPy, and a check of every variant against them."""

import ml_dtypes
import numpy as np

import warpwave as ww
from tests.support.linear import BF16, F16, F32
from tests.support.quantized import E2M1, FP8
from warpwave.ops.quantization.host import unpacked

TINY = np.float32(2.0**-126)
# A format, and whether it has zero points.
KINDS = [("fp8", False), ("int8", False), ("int4", False), ("int4", True), ("mxfp4", False)]


def normal(shape, dtype=BF16, seed=0):
    """Its rows and its columns differ widely in size, so that a wrong scale shows."""
    rng = np.random.default_rng([seed, *shape])
    sizes = 2 ** rng.uniform(-3, 3, (*shape[:-1], 1)) * 2 ** np.sin(np.arange(shape[-1]) / 50)
    return (rng.standard_normal(shape) * sizes).astype(dtype)


def block_maxima(a, block):
    for axis in range(-min(a.ndim, 2), 0):
        a = np.maximum.reduceat(a, np.arange(0, a.shape[axis], block[axis]), axis)
    return a


def spread(grid, block, shape):
    for axis in range(-min(len(shape), 2), 0):
        grid = grid.take(np.arange(shape[axis]) // block[axis], axis)
    return grid


@np.errstate(all="ignore")
def by_the_rules(a, format, block, zero_point=False):
    """The codes, scales and zero points of finite numbers below their type's last octave."""
    scale_type, a = a.dtype if a.dtype in (BF16, F16) else F32, a.astype(F32)
    above, below = (block_maxima(np.maximum(side * a, 0), block) for side in (1, -1))
    far, near = np.maximum(above, below), np.minimum(above, below)
    if format == "mxfp4":
        power = np.maximum(np.floor(np.log2(far.astype("d"))) - 2, -127)
        codes = (a / spread(2**power, block, a.shape)).clip(-6, 6).astype(E2M1)
        return codes.view(np.uint8), (power + 127).astype(np.uint8), None
    if format != "int4":
        scale = np.maximum(far / np.float32(448 if format == "fp8" else 127), TINY)
        levels = a / spread(scale, block, a.shape)
        return levels.astype(FP8) if format == "fp8" else levels.round().astype("i1"), scale, None
    size = np.maximum((far + near) / 15 if zero_point else np.maximum(far / 8, near / 7.5), TINY)
    scale = size.astype(scale_type)
    bits = scale.view(f"u{scale.itemsize}")
    bits += scale.astype(F32) < size
    zeros = (below / scale.astype(F32)).round() if zero_point else np.full(size.shape, 8)
    scale = np.where((above > below) & (not zero_point), -scale, scale)
    levels = (a / spread(scale.astype(F32), block, a.shape)).round()
    codes = (levels + spread(zeros, block, a.shape)).clip(0, 15).astype(np.uint8)
    return codes, scale, zeros.astype(np.uint8) if zero_point else None


def assert_follows_the_rules(q, a):
    """`q` is in NumPy's arrays."""
    codes, scale, zeros = by_the_rules(a, q.dtype, q.block, q.zero_point is not None)
    found = q.values if q.dtype in ("fp8", "int8") else unpacked(q.values, a.shape[-1])
    assert (q.shape, q.scale.dtype, found.dtype) == (a.shape, scale.dtype, codes.dtype)
    np.testing.assert_array_equal(q.scale.astype("d"), scale.astype("d"), strict=True)
    np.testing.assert_array_equal(q.zero_point, zeros)
    np.testing.assert_array_equal(found.view(np.uint8), codes.view(np.uint8))
    q.map(lambda part: part)  # which validates it


def assert_within_half_a_step(q, exact, device, steps=0.5):
    """`exact` is float64. It may be off by a few roundings in float32."""
    found = ww.dequantize(q, "float32", device=device).astype("d")
    largest = spread(block_maxima(abs(exact), q.block), q.block, exact.shape)
    if q.dtype == "mxfp4":
        step = np.maximum(np.maximum(abs(exact) / 2, largest / 8), 2.0**-128)
    else:
        step = spread(abs(q.scale.astype("d")), q.block, exact.shape)
        least = max(float(ml_dtypes.finfo(q.scale.dtype).smallest_subnormal), float(TINY))
        levels = {"fp8": 448, "int8": 127, "int4": 7.5}[q.dtype]
        assert (step <= 1.01 * largest / levels + least).all()
        step = np.maximum(abs(exact) / 8, step / 512) if q.dtype == "fp8" else step
    assert (abs(found - exact) <= steps * step + 1e-5 * abs(exact)).all()


def some_variants(function, *arguments, **options):
    """The default, and those with the fewest and the most threads."""
    names = ww.variants(function, *arguments, **options)
    if options["device"].name == "cpu":  # where others take long to compile, and never win
        return names[:1]
    by_threads = sorted(names, key=lambda name: int(name.split("-")[1].removeprefix("threads")))
    return list(dict.fromkeys([names[0], by_threads[0], by_threads[-1]]))
