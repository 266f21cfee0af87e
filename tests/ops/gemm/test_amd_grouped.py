"""Grouped GEMMs on AMD's matrix cores: a quick selection, and what only they can get wrong."""

import mmap

import numpy as np
import pytest

import warpwave as ww
from tests.support.amd_targets import TARGETS, on_matrix_cores
from tests.support.experts import check, exact_moe, grouped, mixture, normal, plain
from tests.support.linear import mismatch
from tests.support.planning import each, plan_of
from warpwave.compile.clang import compile_code_object
from warpwave.compile.code_object import read_code_object
from warpwave.ops import MOE
from warpwave.ops.gemm.grouped.problems import MoeProblem

pytest.importorskip("rocm.llvm", reason="needs the amd extra")

on_gfx942 = pytest.mark.parametrize("emulator", ["gfx942"], indirect=True)
DIRECT = "grouped_matrix_direct-m16-n16-waves4"
QUANTIZED = "grouped_quantized_matrix_direct-m16-n32-waves4"


def tiled(emulator):
    loads = "stages2-direct_to_lds1" if "gfx950" in emulator.name else "stages1-direct_to_lds0"
    return f"grouped_matrix_tiled-m64-n64-{loads}"


def twice(variant):
    return f"{variant}+{variant}"


def spread_out(array, stride):
    """With that many elements between its items. The pages in between are never touched."""
    step = stride * array.itemsize
    memory = mmap.mmap(-1, (len(array) - 1) * step + array[0].nbytes, mmap.MAP_PRIVATE)
    view = np.ndarray(array.shape, array.dtype, memory, strides=(step, *array.strides[1:]))
    view[...] = array
    return view


@pytest.mark.sweep
@each(*TARGETS)
@pytest.mark.parametrize(
    ("tokens", "format", "family"),
    [
        (1, None, "grouped_matrix_direct"),
        (4096, None, "grouped_matrix_tiled"),
        (4096, "mxfp4", "grouped_quantized_matrix_direct"),
    ],
)
def test_the_default_is_on_the_matrix_cores_and_spills_nothing(target, tokens, format, family):
    problem = MoeProblem(tokens, 2048, 768, 128, 8, weight_format=format)
    variant = MOE.default(problem, target)
    assert variant.gate_up.family == variant.down.family == family
    gemms = [one for one in plan_of(variant, problem, target).kernels if "matrix" in one.entry]
    assert len(gemms) == 2
    for kernel in gemms:
        entry = read_code_object(compile_code_object(kernel, target.arch)).kernels[kernel.entry]
        assert entry.descriptor.private_bytes == 0


@pytest.mark.sweep
@on_matrix_cores
@pytest.mark.parametrize("kernel", ["direct", "tiled", "quantized"])
def test_a_layer_with_ragged_groups(emulator, kernel):
    """An expert has no tokens and another has several row tiles."""
    arguments = mixture(70, 72, 40, 5, 2, "int4" if kernel == "quantized" else None)
    arguments["expert_ids"][:, 0] = 3
    arguments["expert_ids"][arguments["expert_ids"] == 1] = -1
    biases = {"gate_up_bias": normal((5, 80)), "down_bias": normal((5, 72))}
    variant = {"direct": DIRECT, "tiled": tiled(emulator), "quantized": QUANTIZED}[kernel]
    with ww.emulation() as counts:
        check(emulator, ww.moe, variants=[twice(variant)], **arguments, **biases)
    assert counts.by_class["matrix"]


@on_gfx942
def test_the_chiplets_runs_cover_every_tile(emulator):
    """Two whole rounds of runs and part of a third, with a full band and a partial one."""
    check(emulator, ww.grouped_linear, variants=[DIRECT], **grouped([170, 0, 5], 170, 16))


@on_gfx942
@pytest.mark.parametrize("pitch", [2**21 - 8, 2**21 - 8192], ids=["copied", "in place"])
def test_gathered_rows_and_experts_that_lie_gigabytes_apart(emulator, pitch):
    """Only the smaller pitch keeps the last token within 31 bits of the first."""
    arguments = mixture(514, 32, 16, 3, 2)
    arguments["expert_ids"][3:-3] = -1  # for speed
    exact, given = exact_moe(**arguments), plain(arguments)
    given["x"] = spread_out(given["x"], pitch)
    given["gate_up"] = spread_out(given["gate_up"], 2**30)
    for variant in (DIRECT, tiled(emulator)):
        assert not mismatch(ww.moe(**given, device=emulator, variant=twice(variant)), *exact)


@pytest.mark.parametrize(
    ("tokens", "intermediate", "is_reached"),
    [(2**17 - 2, 64, True), (2**17, 64, False), (16, 2**16 - 8, True), (16, 2**16, False)],
)
def test_what_no_buffer_resource_reaches_goes_elsewhere(tokens, intermediate, is_reached):
    variant = MOE.default(MoeProblem(tokens, 8192, intermediate, 4, 2), TARGETS[0])
    assert ("matrix" in variant.gate_up.family) == is_reached
