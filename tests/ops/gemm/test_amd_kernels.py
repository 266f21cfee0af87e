"""The kernels for AMD's own hardware: what the operations' tests do not see of them."""

import runpy

import numpy as np
import pytest

import warpwave as ww
from tests import sweeps
from tests.support import ROOT, gemm_cases
from tests.support.amd_targets import SIBLINGS, TARGETS, WITH_MATRIX_CORES, on_matrix_cores
from tests.support.linear import BF16, assert_right, operands
from tests.support.planning import each, plan_of
from warpwave.compile.clang import compile_code_object, kernel_assembly
from warpwave.compile.code_object import read_code_object
from warpwave.formats.shapes.reader import read_shapes
from warpwave.ops import GEMM, LINEAR, get_op, parse_problem

pytest.importorskip("rocm.llvm", reason="needs the amd extra")

VEGA = "emu:gfx900"


def whole_numbers(*shape):
    return np.random.default_rng(0).integers(-9, 9, shape).astype(np.float32)


@each(*WITH_MATRIX_CORES)
def test_every_model_problem_has_a_default_on_the_matrix_cores_that_fits(target):
    kernels = {}
    for row in read_shapes(ROOT / "benchmarks" / "llm_shapes.csv"):
        variant = LINEAR.default(row.problem, target)
        assert variant.family in ("matrix_direct", "matrix_tiled"), row.problem
        kernels[plan_of(variant, row.problem, target).kernels[0]] = None
    for kernel in list(kernels)[: sweeps.draws(len(kernels))] if target in TARGETS else ():
        entry = read_code_object(compile_code_object(kernel, target.arch)).kernels[kernel.entry]
        assert entry.descriptor.private_bytes == 0, kernel
        assert entry.descriptor.lds_bytes <= target.shared_bytes, kernel


@pytest.mark.sweep
@each(*SIBLINGS)
@pytest.mark.parametrize(
    "fields",
    [
        {"op": "linear", "M": 1},
        {"op": "linear", "M": 4096},
        {"op": "quantized_linear", "M": 8, "weight_format": "int4"},
        {"op": "quantized_linear", "M": 4096, "x_format": "fp8"},
    ],
    ids=["one row", "dense", "int4", "fp8"],
)
def test_the_other_chips_of_an_architecture_compile_its_kernels(target, fields):
    problem = parse_problem({"N": 14336, "K": 4096, **fields})
    plan = plan_of(get_op(problem.op).default(problem, target), problem, target)
    assembly = kernel_assembly(plan.kernels[0], target.arch)
    assert "v_wmma" in assembly
    assert ".private_segment_fixed_size: 0\n" in assembly


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("emulator", "name"),
    [
        (target.arch, name)
        for target in TARGETS
        for name, case in gemm_cases.CASES.items()
        if name.startswith(("matrix", "mfma"))
        and GEMM.variant(name, gemm_cases.problem_of(case), target)
    ],
    indirect=["emulator"],
)
def test_ragged_edges_on_the_matrix_cores(emulator, name):
    with ww.emulation() as counts:
        gemm_cases.check_gemm_case(emulator, name)
    assert counts.by_class["matrix"]


@pytest.mark.sweep
@on_matrix_cores
@pytest.mark.parametrize("m", [3, 150])
def test_a_default_call_with_its_epilogue(emulator, m):
    x, weight, bias = operands(m, 132, 200, BF16)
    with ww.emulation() as counts:
        result = ww.linear(x, weight, bias, activation="silu", device=emulator)
    assert counts.by_class["matrix"]
    assert not counts.bank_conflicts
    assert_right(result, x, weight, bias, "silu")


@pytest.mark.parametrize("emulator", ["gfx90a"], indirect=True)
@pytest.mark.parametrize("largest", [63.96875, 64, 65504, np.inf])
@pytest.mark.parametrize(
    "variant",
    [
        "matrix_direct-m32-n32-split_k1-waves4",
        "matrix_tiled-m64-n64-split_k1-stages2-direct_to_lds0",
    ],
)
def test_gfx90a_keeps_subnormal_float16_beside_any_other_value(emulator, variant, largest):
    """Only one wave of one tile meets the largest element, but its whole block starts again."""
    x, weight = (whole_numbers(2, 70, 136) * 2.0**-24).astype(np.float16)
    x[50], x[50, 9], weight[:, 9] = 0, largest, 2.0**-24
    with ww.emulation() as counts:
        result = ww.linear(x, weight, out_dtype="float32", device=emulator, variant=variant)
    np.testing.assert_array_equal(result, x.astype(float) @ weight.T.astype(float))
    is_widened = "direct-" in variant or largest >= 64
    assert bool(counts.by_mnemonic["v_mfma_f32_16x16x4f32"]) == is_widened


@each(*(target for target in TARGETS if target.arch.startswith("gfx9")))
def test_large_float32_and_float64_products_default_to_the_matrix_cores(target):
    for dtype in ("float32", "float64"):
        problem = gemm_cases.problem_of(f"M=4096,N=4096,K=4096,dtype={dtype}")
        assert GEMM.default(problem, target).family == "mfma_float"


@pytest.mark.filterwarnings("ignore:TRITON_DEFAULT_FP_FUSION")
@pytest.mark.parametrize("arch", [target.arch for target in TARGETS])
def test_the_large_tiles_main_loop_is_as_lean_as_tritons(arch, monkeypatch, compiled_kernels):
    pytest.importorskip("triton", minversion="3.9")  # the release that the docs compare with
    monkeypatch.setenv("TRITON_CACHE_DIR", str(compiled_kernels / "triton"))
    counts = runpy.run_path(str(ROOT / "benchmarks" / "amd_counts.py"))
    ours, theirs = (
        counts["main_loop"](run, counts["TILES"][arch][0])
        for run in (counts["by_us"](arch), counts["by_triton"](arch, 16))
    )
    assert ours[0] == theirs[0]
    # On gfx90a, ours keep float16's subnormals, for an instruction on each word that they load.
    assert ours[1] - (arch == "gfx90a") * ours[0] // 4 <= theirs[1]
    assert ours[2:] == (0, {"buffer_load_b128" if "gfx1" in arch else "buffer_load_dwordx4"})


@pytest.mark.parametrize("rung", range(3))
@pytest.mark.parametrize(("pixels", "channels", "filters"), [(1, 4, 1), (257, 12, 37), (64, 8, 16)])
def test_the_assembly_convolution(rung, pixels, channels, filters):
    x, weight, bias = (
        whole_numbers(pixels, channels),
        whole_numbers(filters, channels),
        whole_numbers(filters),
    )
    for given in (None, bias[::-1]):
        result = ww.conv2d(
            x.T[..., None], weight[..., None, None], given, device=VEGA, variant=f"gcn-rung{rung}"
        )
        assert (x @ weight.T + (0 if given is None else given) == result[..., 0].T).all()


@pytest.mark.parametrize("length", [0, 1, 4095, 4096, 4099, 70_001])
def test_the_assembly_sum(length):
    x = whole_numbers(2 * length)
    for view in (x[:length], x[::-2], np.broadcast_to(x[:1], (3, x[:1].size))):
        with ww.emulation() as counts:
            assert ww.reduce(view, device=VEGA, variant="gcn") == view.sum()
        assert counts.by_mnemonic["v_add_f32_dpp"]


@pytest.mark.parametrize("axes", [(0, 2, 3, 1), (1, 0, 2, 3)])
@pytest.mark.parametrize("shape", [(2, 3, 1, 5), (3, 64, 8, 8), (2, 131, 3, 343)])
def test_the_assembly_transposes(axes, shape):
    x = whole_numbers(*shape)
    with ww.emulation() as counts:
        assert (ww.transpose(x, axes, device=VEGA, variant="gcn") == x.transpose(axes)).all()
    assert (counts.bank_conflicts, bool(counts.by_mnemonic["s_bfm_b32"])) == (0, True)


def test_the_manuals_walk_through(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    page = (ROOT / "docs" / "assembly.md").read_text(encoding="utf-8")
    exec(page.partition("```python\n")[2].partition("```")[0], {})
    assert capsys.readouterr().out.startswith("[4950.]\nwave-instructions")
