"""Small problems with ragged edges, run in buffers of their exact sizes."""

import numpy as np

from warpwave.core import Tensor
from warpwave.core.dtypes import numpy_dtype, real_dtype
from warpwave.ops import get_op, parse_problem
from warpwave.ops.common.streaming import random_values

# Ragged, and long enough for several passes.
STREAMING_PROBLEMS = [
    "op=reduce,length=20011",
    "op=reduce,length=701,inner=12,dtype=bfloat16,reduction=argmax",
    "op=reduce,length=37,outer=9,dtype=int8",
    "op=reduce,length=1027,outer=2,reduction=argmin",
    "op=reduce,length=3,outer=9,reduction=argmax",
    "op=scan,length=20011",
    "op=scan,length=301,outer=3,dtype=int32,exclusive=1",
    "op=scan,length=301,inner=6,dtype=float16,reduction=min",
    "op=histogram,length=9001,bins=100",
    "op=histogram,length=40001,bins=7,dtype=int8,values=equal",
    "op=histogram,length=3001,dtype=int64,spacing=uneven",
    "op=transpose,shape=3x68x76,axes=0x2x1",
    "op=transpose,shape=5x7x9,axes=1x0x2,dtype=complex128",
]
_CONV = "op=conv2d,images=2,height=7,width=9"
GRID_PROBLEMS = [
    f"{_CONV},channels=3,filters=5,window=3x2,stride=2x1,padding=1,dilation=1x2,bias=1",
    f"{_CONV},channels=16,filters=6,window=2,padding=same,groups=2,dtype=bfloat16,layout=nhwc",
    f"{_CONV},channels=8,filters=8,window=3,padding=1,groups=8,dtype=float16,layout=nhwc",
    "op=correlate,height=19,width=68,window=4x5",
    "op=correlate,height=3,width=2,window=7,dtype=float64,mode=constant",
    "op=stencil,depth=5,height=11,width=13,steps=3",
    "op=stencil,height=21,width=36,window=5x3,points=box,steps=2,boundary=wrap",
    "op=life,depth=5,height=9,width=37,steps=2,birth=4x5",
    "op=life,depth=64,height=1,width=3",
    f"{_CONV},channels=72,filters=40,window=3,stride=1x2,padding=1,dtype=bfloat16,layout=nhwc",
    f"{_CONV},channels=17,filters=5,window=3,padding=1,bias=1",
    f"{_CONV},channels=11,filters=9,window=3x1,dtype=float16,bias=1",
]


def problem_of(fields):
    return parse_problem(dict(pair.split("=") for pair in fields.split(",")))


def one_of_each_family(problem, target):
    ranked = get_op(problem.op).candidates(problem, target)
    return list({variant.family: variant for variant in reversed(ranked)}.values())


def check_in_exact_buffers(problem, device, variants=None, target=None):
    """`target` may promise less than the device has."""
    op = get_op(problem.op)
    tensors, tolerance = op.operands(problem), op.tolerance(problem)
    inputs = {name: op.sample_input(problem, name) for name in tensors if name != "out"}
    stored = dict(inputs)
    for name in (name for name, sample in inputs.items() if sample is None):
        parts = Tensor.dense((*tensors[name].shape, 2), real_dtype(tensors[name].dtype))
        pairs = random_values(parts, op.input_scale(problem, name))
        inputs[name] = pairs.view(numpy_dtype(tensors[name].dtype))[..., 0]
        stored[name] = inputs[name].transpose(tensors[name].memory_order).copy()
    exact = op.reference(problem, inputs).ravel()
    for variant in variants or one_of_each_family(problem, device.target):
        plan = op.plan(variant, problem, tensors, target or device.target)
        memory = stored | {"out": np.ones(exact.size, numpy_dtype(tensors["out"].dtype))}
        sizes = {name: values.nbytes for name, values in memory.items()} | dict(plan.scratch)
        buffers = {name: device.allocate(nbytes) for name, nbytes in sizes.items()}
        for name, values in memory.items():
            device.upload(buffers[name].address, values)
        addresses = dict.fromkeys(op.inputs, 0) | {n: b.address for n, b in buffers.items()}
        run = device.load(plan, list(addresses))
        run(list(addresses.values()), device.stream, op.sample_numbers(problem))
        device.download(memory["out"], buffers["out"].address)
        result = memory["out"].astype(exact.dtype)
        assert np.allclose(result, exact, tolerance.relative, tolerance.absolute, True), variant
