"""Reduce, scan, histogram and transpose through every library, compiler, checker and command."""

import json

import numpy as np
import pytest

import warpwave as ww
from tests.support.cli import warpwave
from tests.support.linear import A100, H100, Guarded, libraries_on
from tests.support.planning import MI300, assert_compile, each, plan_of
from tests.support.small_cases import STREAMING_PROBLEMS, one_of_each_family, problem_of
from tests.support.streaming import assert_same
from warpwave.arrays import library_of
from warpwave.compile import opencl
from warpwave.core import EXACT, Target
from warpwave.core.target import TYPICAL_TARGETS
from warpwave.ops import get_op
from warpwave.verify import routines
from warpwave.verify.harness import Harness

VALUES = np.random.default_rng(0).integers(-50, 50, (6, 5, 40)).astype(np.float32)
CALLS = {
    "sum": (ww.reduce, ("sum", (0, 2)), VALUES.sum((0, 2))),
    "argmin": (ww.reduce, ("argmin",), VALUES.argmin()),
    "max": (ww.reduce, ("max", 1), VALUES.max(1)),
    "scan": (ww.scan, ("sum", 2), VALUES.cumsum(2)),
    "flat scan": (ww.scan, (), VALUES.cumsum()),
    "transpose": (ww.transpose, ((2, 0, 1),), VALUES.transpose(2, 0, 1)),
    "histogram": (ww.histogram, (8, (-64, 64)), np.histogram(VALUES, 8, (-64, 64))[0]),
}
HUGE = [
    "op=reduce,length=5000000000,dtype=int8",
    "op=reduce,length=2,outer=5000000000,dtype=int8,reduction=argmin",
    "op=scan,length=5000000000,dtype=int8",
    "op=scan,length=3,inner=2000000001,dtype=int8",
    "op=histogram,length=50000000000,dtype=int8",
    "op=histogram,length=5000000000,bins=1000000",
    "op=transpose,shape=70001x70001,dtype=int8",
    "op=transpose,shape=1250000000x2x2,axes=0x2x1,dtype=int8",
]


@pytest.mark.parametrize("name", CALLS)
def test_every_library_gets_its_own_kind_of_array(device, name):
    function, arguments, expected = CALLS[name]
    for library in libraries_on(device):
        x = Guarded(VALUES, library, device).array
        for variant in (None,) if library == "pyopencl" else (None, "vendor"):
            result = function(x, *arguments, variant=variant)
            result = result[0] if name == "histogram" else result
            assert type(result) is type(x)
            assert_same(library_of(type(x)).to_host(result), expected)


@pytest.mark.parametrize("span", [None, (-7.3, 50.1), (np.float32(-7.3), np.float32(50.1))])
def test_edges_that_the_device_writes_or_is_sent_are_numpys(device, span):
    for library in libraries_on(device):
        x = Guarded(VALUES, library, device).array
        results = ww.histogram(x, 1000, span)
        for result, expected in zip(results, np.histogram(VALUES, 1000, span), strict=True):
            assert_same(library_of(type(x)).to_host(result), expected)


def test_tensors_widen_as_pytorch_users_expect(cpu):
    torch = pytest.importorskip("torch")
    x = torch.full((300,), 255, dtype=torch.uint8)
    assert torch.equal(ww.reduce(x), x.sum())
    assert (ww.reduce(x).dtype, ww.scan(x).dtype) == (torch.int64, torch.int64)


@pytest.mark.parametrize("fields", STREAMING_PROBLEMS[::3])
def test_the_check_fails_on_one_wrong_element(cpu, fields):
    problem = problem_of(fields)
    bench = Harness(problem, cpu, rotation=0)
    assert routines.own(bench, bench.op.default(problem, cpu.target)).check().failure is None
    result = bench.download("out")
    if bench.op.tolerance(problem) == EXACT:
        result.reshape(-1).view(np.uint8)[-result.itemsize] ^= 1
    else:
        result.flat[-1] += 0.01
    cpu.upload(bench.address("out"), result)
    assert "wrong result: 1 of" in bench.check_output().failure


@pytest.mark.parametrize(
    "fields", [STREAMING_PROBLEMS[0], STREAMING_PROBLEMS[5], STREAMING_PROBLEMS[6]]
)
def test_wavefronts_of_64(cpu, monkeypatch, fields):
    text = opencl.source_text
    monkeypatch.setattr(opencl, "source_text", lambda k: "#define WARP_SIZE 64\n" + text(k))
    monkeypatch.setattr(cpu, "_kernels", {})
    problem = problem_of(fields)
    bench = Harness(problem, cpu, rotation=0)
    for variant in one_of_each_family(problem, MI300):
        assert routines.own(bench, variant).check().failure is None, variant


@each(A100, H100, MI300, Target("hip", "gfx1100", compute_units=96, shared_bytes=65536))
def test_each_family_compiles(target):
    problems = list(map(problem_of, STREAMING_PROBLEMS))[target.arch in ("sm_80", "gfx1100") :: 2]
    plans = [plan_of(v, p, target) for p in problems for v in one_of_each_family(p, target)]
    assert_compile([kernel for plan in plans for kernel in plan.kernels], target)


@each(*TYPICAL_TARGETS)
def test_huge_arrays_get_launches_that_a_device_accepts(target):
    for problem in map(problem_of, HUGE):
        op = get_op(problem.op)
        plan = plan_of(op.default(problem, target), problem, target)
        assert sum(dict(plan.scratch).values()) < op.bytes_moved(problem) / 50, problem
        for launch in plan.launches:
            assert 0 < launch.blocks < 2**31, problem
            assert launch.threads <= target.max_threads, problem
            assert launch.shared_bytes <= target.shared_bytes, problem


@pytest.mark.parametrize(
    ("op", "rungs"), [("reduce", 5), ("scan", 4), ("histogram", 4), ("transpose", 4)]
)
def test_every_rung_of_the_ladder_is_right(cpu, op, rungs):
    fields = "shape=200x300" if op == "transpose" else "length=50000"
    ladder = json.loads(
        warpwave("bench", op, "--device=cpu", "--ladder", "--json", "--problem", fields).stdout
    )
    assert [rung["status"] for rung in ladder["rungs"]] == ["timed"] * (rungs + 1)
