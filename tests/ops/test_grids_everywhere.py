"""conv2d, correlate, stencil and life through every compiler, checker and command."""

import json

import numpy as np
import pytest

import warpwave as ww
from tests.support import ROOT
from tests.support.cli import warpwave
from tests.support.linear import A100, H100
from tests.support.planning import MI300, assert_compile, each, plan_of
from tests.support.small_cases import GRID_PROBLEMS, one_of_each_family, problem_of
from warpwave.core.target import TYPICAL_TARGETS
from warpwave.formats.shapes.reader import read_shapes
from warpwave.ops import get_op
from warpwave.verify import routines
from warpwave.verify.harness import Harness

BENCHMARKS = ROOT / "benchmarks"
GRID = np.random.default_rng(0).standard_normal((6, 20, 40)).astype(np.float32)
CALLS = [
    (ww.conv2d, GRID, np.ones((4, 6, 3, 3), np.float32), None, 2, 1),
    (ww.conv2d, GRID, np.ones((4, 6, 1, 1), np.float32)),
    (ww.correlate, GRID[0], np.ones((2, 3))),
    (ww.stencil, GRID, np.tril(np.ones((3, 3, 3))), 2),
    (ww.life, GRID > 0.5, 2),
]
HUGE = [
    "op=conv2d,images=4096,channels=64,height=224,width=224,filters=64,window=3,dtype=float16",
    "op=conv2d,images=4096,channels=96,height=224,width=224,filters=96,window=7,groups=96",
    "op=correlate,height=70001,width=70001,window=31",
    "op=correlate,height=2000000000,width=2",
    "op=stencil,depth=1800,height=1800,width=1800,window=9x9x9,points=box,dtype=float64",
    "op=life,depth=3000,height=3000,width=3000,steps=1024",
    "op=life,depth=2000000000,height=3,width=1",
]


@each(A100, H100, MI300)
def test_each_family_compiles(target):
    problems = map(problem_of, GRID_PROBLEMS[target is A100 :: 1 + (target is not H100)])
    plans = [plan_of(v, p, target) for p in problems for v in one_of_each_family(p, target)]
    assert_compile([kernel for plan in plans for kernel in plan.kernels], target)


@each(*TYPICAL_TARGETS)
def test_huge_and_benchmarked_problems_get_launches_that_a_device_accepts(target):
    files = (BENCHMARKS / name for name in ("grid_shapes.csv", "resnet50_shapes.csv"))
    listed = [row.problem for file in files for row in read_shapes(file)]
    for problem in listed + list(map(problem_of, HUGE)):
        variant = get_op(problem.op).default(problem, target)
        for launch in plan_of(variant, problem, target).launches:
            assert 0 < launch.blocks < 2**31, problem
            assert launch.threads <= target.max_threads, problem
            assert launch.shared_bytes <= target.shared_bytes, problem


def test_resnet_runs_on_tensor_cores_with_no_copy_of_its_activations():
    for row in read_shapes(BENCHMARKS / "resnet50_shapes.csv"):
        variant = get_op("conv2d").default(row.problem, H100)
        plan = plan_of(variant, row.problem, H100)
        assert "mma" in variant.family or ("TENSOR_CORES", 1) in plan.kernels[0].macros
        assert not plan.scratch or row.problem.channels == 3


@pytest.mark.parametrize("fields", GRID_PROBLEMS[1::2])
def test_the_devices_reference_is_the_hosts_and_one_wrong_element_fails(cpu, monkeypatch, fields):
    problem = problem_of(fields)
    op, portable = get_op(problem.op), next(t for t in TYPICAL_TARGETS if t.arch == "gpu")
    for plan in (op.reference_plan(problem, portable), None):
        monkeypatch.setattr(type(op), "reference_plan", lambda *_, plan=plan: plan)
        bench = Harness(problem, cpu, rotation=0)
        assert routines.own(bench, op.default(problem, cpu.target)).check().failure is None
        result = bench.download("out")
        result.flat[-1] += 1 if problem.op == "life" else 0.05
        cpu.upload(bench.address("out"), result.transpose(bench.tensors["out"].memory_order))
        assert "wrong result: 1 of" in bench.check_output().failure


@pytest.mark.parametrize(
    ("op", "fields", "rungs"),
    [
        ("conv2d", "images=2,channels=8,height=9,width=9,filters=8,window=3", 3),
        ("correlate", "height=50,width=60", 4),
        ("stencil", "depth=20,height=20,width=20,steps=3", 5),
        ("life", "depth=20,height=20,width=40", 4),
    ],
)
def test_every_rung_of_the_ladder_is_right(cpu, op, fields, rungs):
    run = warpwave("bench", op, "--device=cpu", "--ladder", "--json", "--problem", fields)
    assert [rung["status"] for rung in json.loads(run.stdout)["rungs"]] == ["timed"] * (rungs + 1)


def test_under_torch_compile(cpu):
    torch = pytest.importorskip("torch")
    for function, first, *others in CALLS:
        others = [torch.tensor(a) if isinstance(a, np.ndarray) else a for a in others]
        compiled = torch.compile(lambda x, f=function, rest=others: f(x, *rest), backend="eager")
        assert torch.equal(compiled(torch.tensor(first)), function(torch.tensor(first), *others))
