"""The padding and transposing copy, on seeded shapes and strides."""

import random

import numpy as np
import pytest

from warpwave.core import Tensor, round_up
from warpwave.ops.common.repack import repack

UNTOUCHED = 7


def drawn_view(draw, shape, dtype):
    """With its axes in any order in memory, and perhaps with gaps."""
    strides, span = [0] * len(shape), draw.choice((1, 1, 2))
    for axis in draw.sample(range(len(shape)), len(shape)):
        strides[axis], span = span, span * shape[axis] + draw.choice((0, 0, 3))
    return Tensor(shape, tuple(strides), dtype)


def memory_of(tensor, values):
    memory = np.resize(values, tensor.extent[1] // tensor.itemsize).astype(tensor.dtype)
    return memory, np.ndarray(tensor.shape, tensor.dtype, memory, 0, tensor.byte_strides)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex128"])
def test_seeded_copies(device, dtype):
    for seed in range(12):
        draw = random.Random(f"{dtype} {seed}")
        shape = (*draw.choices((1, 2, 3), k=draw.randrange(4)), *draw.choices((1, 9, 67, 260), k=2))
        given, wanted = drawn_view(draw, shape, dtype), drawn_view(draw, shape, dtype)
        if seed % 2 and dtype != "complex128":
            wanted = Tensor.dense((*shape[:-1], round_up(shape[-1], 8)), dtype)
        source, values = memory_of(given, np.arange(10, 2003))
        (target, _), (expected, view) = (memory_of(wanted, UNTOUCHED) for _ in range(2))
        view[...] = 0
        view[..., : shape[-1]] = values
        buffers = [device.allocate(memory.nbytes) for memory in (source, target)]
        for buffer, memory in zip(buffers, (source, target), strict=True):
            device.upload(buffer.address, memory)
        plan = repack(("source", given), ("target", wanted), device.target)
        device.load(plan, ("source", "target"))([one.address for one in buffers], device.stream)
        device.download(target, buffers[1].address)
        assert np.array_equal(target, expected), (given, wanted)
