"""A bad argument of `linear` gets one error, which names the argument and its value."""

import re

import numpy as np
import pytest

import warpwave as ww
from tests.support.linear import BF16, F16, F32, Guarded, assert_right, operands

X, WEIGHT, BIAS = operands(4, 6, 8)
GOOD = {"x": X, "weight": WEIGHT, "bias": BIAS}
OUT = np.zeros((4, 6), BF16)

TYPE_ERRORS = [
    ({"x": None}, "x is of type NoneType: expected a NumPy, PyTorch, CuPy, PyOpenCL or JAX"),
    ({"x": [[1.0] * 8]}, "x is of type list"),
    ({"x": np.float16(1)}, "x is of type float16"),
    ({"x": np.ma.masked_array(X, X > 0)}, "x is a masked array"),
    ({"weight": None}, "weight=None"),
    ({"bias": 1.5}, "bias is of type float"),
    ({"out": [0]}, "out is of type list"),
    ({"x": X.astype("F")}, "x has dtype complex64: expected one of bfloat16, float16, "),
    ({"x": X.astype(np.int16)}, "x has dtype int16"),
    ({"x": X.astype(object)}, "x has dtype object"),
    ({"weight": WEIGHT.astype(F16)}, "weight has dtype float16 but x has dtype bfloat16"),
    ({"bias": BIAS.astype(F32)}, "bias has dtype float32 but x has dtype bfloat16"),
    ({"out_dtype": "int8"}, "out_dtype='int8': expected one of bfloat16, float16, float32"),
    ({"out_dtype": "wide"}, "out_dtype='wide'"),
    ({"out_dtype": float}, "out_dtype=<class 'float'>"),
    ({"out_dtype": np.floating}, "out_dtype=<class 'numpy.floating'>"),
    ({"out_dtype": [F32]}, "out_dtype=[dtype('float32')]"),
    ({"out": OUT.astype(F32)}, "out has dtype float32: expected bfloat16, or pass out_dtype"),
]
VALUE_ERRORS = [
    ({"x": X[0, 0, ...]}, "x has shape ()"),
    ({"x": X[:, :7]}, "x has shape (4, 7) and weight has shape (6, 8)"),
    ({"x": np.broadcast_to(X[0], (2**31, 8))}, "M=2147483648, N=6, K=8: each may be at most"),
    ({"weight": WEIGHT[None]}, "weight has shape (1, 6, 8): expected (N, K)"),
    ({"bias": BIAS[:5]}, "bias has shape (5,): expected (6,)"),
    ({"bias": OUT}, "bias has shape (4, 6): expected (6,)"),
    (
        {"activation": "tanh"},
        "activation='tanh': expected None, 'relu', 'gelu', 'silu' or 'gelu_tanh'",
    ),
    ({"activation": ""}, "activation=''"),
    ({"activation": ["relu"]}, "activation=['relu']"),
    ({"out": OUT.T}, "out has shape (6, 4): expected (4, 6)"),
    ({"out": np.broadcast_to(OUT[0], (4, 6))}, "out has strides (0, 1)"),
    ({"device": "tpu"}, "device='tpu': expected cpu, cuda:N, hip:N, opencl:N or emu:gfx942"),
    ({"device": 0}, "device='0'"),
]


def raises(kind, message):
    return pytest.raises(kind, match=re.escape(message))


@pytest.mark.parametrize(
    ("kind", "changes", "message"),
    [
        pytest.param(kind, changes, message, id=message.partition(":")[0])
        for kind, cases in ((TypeError, TYPE_ERRORS), (ValueError, VALUE_ERRORS))
        for changes, message in cases
    ],
)
def test_every_function_refuses_alike(cpu, kind, changes, message):
    ww.linear(**GOOD)  # a warm call must not let the bad one through
    with raises(kind, message):
        ww.linear(**GOOD | changes)
    for question in (ww.variants, ww.explain, ww.prepare):
        with raises(kind, message):
            question(ww.linear, **GOOD | changes)


@pytest.mark.parametrize(
    "name", ["best", "", "gemv", "gemv-m3", "gemv-m1-n1", "gemv-m1\n#error", 7, ["own"]], ids=repr
)
def test_a_variant_must_be_one_that_we_generate(cpu, name):
    with raises(ValueError, f"variant={name!r} cannot run M=4,N=6,K=8"):
        ww.linear(**GOOD, variant=name)
    for question in (ww.variants, ww.explain, ww.prepare):
        with raises(ValueError, f"variant={name!r} cannot run M=4,N=6,K=8"):
            question(ww.linear, **GOOD, variant=name)


def test_the_vendor_does_not_serve_arrays_sent_to_another_device(cuda):
    with raises(ValueError, f"variant='vendor': numpy has no linear on {cuda}"):
        ww.linear(**GOOD, device=cuda, variant="vendor")


@pytest.mark.parametrize("max_m", [0, -1, 2.5, "8"], ids=repr)
def test_max_m_is_a_positive_whole_number(cpu, max_m):
    with raises(ValueError, f"max_m={max_m!r}"):
        ww.prepare(ww.linear, **GOOD, max_m=max_m)


def test_questions_are_about_our_operations():
    with pytest.raises(ValueError, match=r"op=.*dot.*: expected one of .*linear"):
        ww.variants(np.dot, X, WEIGHT)


@pytest.mark.parametrize("name", GOOD)
def test_out_may_not_overlap_an_input_even_in_a_warm_call(cpu, name):
    memory = np.zeros(200, BF16)
    size, shape = GOOD[name].size, GOOD[name].shape
    arguments = GOOD | {name: memory[24 : 24 + size].reshape(shape)}
    arguments[name][...] = GOOD[name]
    assert_right(ww.linear(**arguments, out=memory[:24].reshape(4, 6)), X, WEIGHT, BIAS)
    for start in (8, 1, 23 + size):
        with raises(ValueError, f"out overlaps {name} in memory"):
            ww.linear(**arguments, out=memory[start : start + 24].reshape(4, 6))
    assert np.array_equal(arguments[name], GOOD[name])


def test_out_may_not_be_read_only_even_in_a_warm_call(cpu):
    out = OUT.copy()
    ww.linear(**GOOD, out=out)
    out.flags.writeable = False
    with raises(ValueError, "out is read-only"):
        ww.linear(**GOOD, out=out)


def test_libraries_may_not_be_mixed(cpu):
    with raises(TypeError, "weight is a torch array but x is a numpy array"):
        ww.linear(X, Guarded(WEIGHT, "torch", cpu).array)


def test_arrays_on_different_devices_are_refused(cuda):
    x, weight = (Guarded(array, "torch", cuda).array for array in (X, WEIGHT))
    with raises(ValueError, f"x is on the device {cuda} but weight is on cpu"):
        ww.linear(x, weight.cpu())


def test_device_arrays_run_only_where_they_live(cuda, cpu):
    x, weight = (Guarded(array, "torch", cuda).array for array in (X, WEIGHT))
    with raises(ValueError, f"device='cpu': the arrays are on {cuda}"):
        ww.linear(x, weight, device="cpu")


def test_pyopencl_arrays_need_one_context_a_queue_and_a_free_out(cpu):
    import pyopencl as cl
    import pyopencl.array

    square = np.ones((8, 8), F16)
    x, weight = (pyopencl.array.to_device(cpu.stream, square) for _ in range(2))
    context = cl.Context([cpu.handle])
    foreign = pyopencl.array.to_device(cl.CommandQueue(context), square)
    with raises(ValueError, "weight is in another OpenCL context"):
        ww.linear(x, foreign)
    with raises(ValueError, "x has no command queue"):
        ww.linear(x.with_queue(None), weight)
    with raises(ValueError, "out overlaps weight in memory"):
        ww.linear(x, weight, out=weight.T)
