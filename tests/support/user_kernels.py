"""Ordinary CUDA kernels as users write them, and their right results."""

import ml_dtypes
import numpy as np

from tests.support import KERNELS

ORDINARY = KERNELS / "ordinary.cu"
F32, I32 = np.float32, np.int32


def whole_numbers(shape, dtype, size=50):
    return np.random.default_rng(0).integers(-size, size, shape).astype(dtype)


def assert_ordinary_kernels_are_right(module):
    x, y = whole_numbers(1000, F32), np.ones(1000, F32)
    module["saxpy"].launch((3,), (128,), F32(2), x, y, I32(1000))
    assert (y == 2 * x + 1).all()

    total, positives = np.zeros(1, F32), np.zeros(1, np.uint32)
    module["block_sums"].launch(4, 256, x, total, positives, I32(1000), shared=32)
    assert (total, positives) == (x.sum(), (x > 0).sum())

    for name, dtype, side in (("product<float,16>", F32, 16), ("product<double, 8>", float, 8)):
        a, b, c = whole_numbers((3, 32, 32), dtype)
        module[name].launch((32 // side,) * 2, (side, side), a, b, c, I32(32))
        assert (c == a @ b).all()

    out = np.zeros((24, 105), I32)
    module["places"].launch((2, 3, 4), (3, 5, 7), out)
    assert (out == 1000 * np.arange(24)[:, None] + np.arange(105)).all()

    x, out, i = whole_numbers(96, I32), np.zeros(96, I32), np.arange(96)
    module["control"].launch(1, 96, x, out)
    own, fibonacci = (
        np.sort(x[(i[:, None] + 7 * np.arange(8)) % 96]),
        np.array([0, 1, 1, 2, 3, 5, 8, 13, 21]),
    )
    assert (
        out == own[:, 3] + fibonacci[i % 9] + np.array([2, 3, 5, 7, 11])[i % 5] * own[i, i % 2]
    ).all()

    a, b = whole_numbers((2, 128), np.int64, 2**63) >> abs(whole_numbers((2, 128), int, 60)) | 1
    module["integers"].launch(2, 64, a, b, out := np.zeros((128, 12), np.int64))
    assert out.tolist() == list(map(integer_results, a.tolist(), b.tolist()))

    pairs, sums = np.linspace(-9, 9, 128, dtype=np.float16), np.zeros(64, ml_dtypes.bfloat16)
    scale = np.array((0.5, -3), np.dtype("f4,i2", align=True))[()]
    module["narrow"].launch(1, 64, pairs, scale, squares := np.zeros_like(pairs), sums)
    assert (squares == pairs * pairs).all()
    assert (sums == (pairs[::2].astype(F32) / 2 - 3).astype(sums.dtype)).all()

    out, total, wide = np.zeros(6, I32), np.zeros(1), np.zeros(1, np.uint64)
    module["counters"].launch(1, 96, x, out, total, wide)
    assert out.tolist() == [x.min(), x.max(), np.bitwise_xor.reduce(x), 6, x.sum(), (x % 2).sum()]
    assert (total, wide) == (x.sum(), 96 << 31)


def integer_results(x, y):
    def signed(value, bits=64):
        return (value + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)

    def quotient(a, b):
        return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)

    wide = [quotient(x, y), x - y * quotient(x, y), signed(x * y), signed(x % 2**64 // (y % 2**64))]
    narrow = [
        quotient(signed(x, 32), signed(y, 32)),
        signed(x, 16) * signed(y, 16),
        x % 256 // (y % 256),
    ]
    bits = [64 - (x % 2**64).bit_length(), (x % 2**64).bit_count()]
    return [*wide, x >> (y & 63), *narrow, max(x, y), *bits, int(float(quotient(x, 2)))]
