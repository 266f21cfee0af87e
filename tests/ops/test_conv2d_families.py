"""What each of conv2d's families for small, grouped and float32 problems has to get right."""

import random
from dataclasses import replace

import numpy as np
import pytest

import warpwave as ww
from tests import sweeps
from tests.support.linear import H100
from tests.support.planning import assert_compile, each, plan_of
from tests.support.small_cases import check_in_exact_buffers, problem_of
from warpwave.core.target import TYPICAL_TARGETS
from warpwave.ops import CONV2D
from warpwave.ops.conv2d.digits import radix
from warpwave.ops.conv2d.mma import MmaImplicitSplitK
from warpwave.ops.conv2d.patch import Patch
from warpwave.ops.conv2d.problem import Conv2dProblem
from warpwave.ops.conv2d.winograd import Winograd
from warpwave.ops.conv2d.winograd import family as winograd_family


def conv(fields):
    return problem_of(f"op=conv2d,{fields}")


def drawn_problem(draw, dtype):
    groups = draw.choice((1, 2, 8))
    channels, filters = (groups * draw.randrange(1, 100 // groups) for _ in "cf")
    window, stride, dilation = (
        "x".join(map(str, draw.choices(v, k=2))) for v in ((1, 2, 3), (1, 2, 3), (1, 1, 2))
    )
    sides = draw.randrange(1, 4), channels, *draw.choices(range(1, 20), k=2)
    settings = window, stride, "2x3", dilation, groups
    return Conv2dProblem(*sides, filters, *settings, dtype, draw.choice(("nchw", "nhwc")), True)


@pytest.mark.parametrize(("dtype", "m", "n"), [("float32", 32, 8), ("bfloat16", 64, 24)])
def test_a_patch_is_right_however_its_warps_and_blocks_divide_the_work(device, dtype, m, n):
    draw, space, ran = random.Random(dtype), Patch.space(), []
    # So little shared memory makes even these channels come in several chunks.
    target = replace(device.target, shared_bytes=32 * 1024)
    while len(ran) < sweeps.draws(25):
        problem = drawn_problem(draw, dtype)
        variant = Patch(m, n, *draw.choices(space["warps_m"], k=2), *draw.choices((1, 2), k=2), 1)
        if variant.fits(problem, target):
            check_in_exact_buffers(problem, device, [variant], target)
            ran.append(variant)
    assert {(v.split_k, v.stages) for v in ran} == {(1, 1), (1, 2), (2, 1), (2, 2)}


def test_mma_sync_is_right_however_many_parts_k_has(cuda):
    if not MmaImplicitSplitK.runs_on(cuda.target):
        pytest.skip("needs sm_80")
    draw = random.Random(0)
    for parts in (2, 3, 5, 16):
        variant = MmaImplicitSplitK(64, draw.choice((64, 128)), 3, 1, parts)
        check_in_exact_buffers(drawn_problem(draw, "bfloat16"), cuda, [variant])


def test_a_radix_is_never_more_than_one_short_of_the_quotient():
    draw = random.Random(0)
    for value in (
        1,
        2,
        3,
        7,
        2**31 - 1,
        *(draw.randrange(1, 2 ** draw.randrange(1, 31)) for _ in range(200)),
    ):
        assert -(2**31) <= radix(value)["reciprocal"] < 2**31
        for index in (0, value - 1, value, 2**31 - 1, draw.randrange(2**31)):
            estimate = index * (radix(value)["reciprocal"] % 2**32) >> 32
            assert index // value - estimate in (0, 1)


@pytest.mark.sweep
@pytest.mark.parametrize("sizes", ["channels=32,filters=9", "channels=99,filters=15,groups=3"])
@pytest.mark.parametrize(("window", "layout"), [(3, "nchw"), (5, "nhwc")])
def test_winograd_takes_its_tiles_in_batches(device, monkeypatch, window, layout, sizes):
    monkeypatch.setattr(winograd_family, "_MAX_SCRATCH", 2**15)
    sizes += ",images=3,height=13,width=10"
    problem, variant = (
        conv(f"{sizes},window={window},padding=2,layout={layout}"),
        Winograd(32, 64),
    )
    assert len(plan_of(variant, problem, device.target).launches) > 3
    check_in_exact_buffers(problem, device, [variant])


def test_winograd_keeps_what_is_not_finite_to_the_windows_that_hold_it(device):
    x = np.random.default_rng(0).uniform(1, 2, (1, 64, 12, 12)).astype(np.float32)
    x[0, 3, 1, 1], x[0, 37, 9, 2], x[0, 0, 5, 10] = np.nan, np.inf, 3e38
    weight = np.full((4, 32, 3, 3), 1 / 256, np.float32)
    x[0, 0, 5, 9] = 3e38  # their sum overflows in the transform, but in no result
    result, plain = (
        ww.conv2d(x, weight, padding=1, groups=2, device=device, variant=variant)
        for variant in ("winograd-m32-n64", "naive")
    )
    assert (np.isnan(plain).sum(), np.isinf(plain).sum()) == (2 * 9, 2 * 9)
    np.testing.assert_allclose(result, plain, rtol=1e-4)


AWKWARD = [
    "images=1,channels=64,height=7,width=7,filters=64,window=3,padding=1,dtype=bfloat16",
    "images=1,channels=512,height=14,width=14,filters=512,window=3,padding=1",
    "images=32,channels=256,height=56,width=56,filters=256,window=3,padding=1,groups=256,"
    "dtype=bfloat16,layout=nhwc",
    "images=32,channels=256,height=28,width=28,filters=256,window=3,padding=1,groups=32,"
    "dtype=bfloat16,layout=nhwc",
    "images=8,channels=88,height=34,width=34,filters=136,window=5,stride=2,groups=8,dtype=float16",
    "images=8,channels=440,height=35,width=35,filters=176,window=5,padding=2,layout=nhwc",
]


@pytest.mark.sweep
@each(*(target for target in TYPICAL_TARGETS if target.api != "opencl"))
@pytest.mark.parametrize("fields", AWKWARD)
def test_the_defaults_of_awkward_problems_compile_and_fit(target, fields):
    plan = plan_of(CONV2D.default(problem := conv(fields), target), problem, target)
    assert all(launch.shared_bytes <= target.shared_bytes for launch in plan.launches)
    assert_compile(plan.kernels, target)


def test_on_an_h100_groups_need_no_copy_and_one_image_fills_the_sms():
    planar, long_k, *grouped, _ = (
        plan_of(CONV2D.default(problem, H100), problem, H100) for problem in map(conv, AWKWARD)
    )
    assert len(planar.launches) <= 2
    assert max(launch.blocks for launch in long_k.launches[:-1]) > H100.compute_units * 3 // 4
    assert [len(plan.launches) for plan in grouped] == [1, 1, 1]


@each(*(target for target in TYPICAL_TARGETS if target.is_cpu))
def test_a_cpu_keeps_to_the_families_that_were_timed_on_one(target):
    families = {CONV2D.default(problem, target).family for problem in map(conv, AWKWARD)}
    assert families <= {"cpu", "direct"}
