"""The CPU's families for quantised operands at every vector width, whichever width this CPU has."""

import functools

import numpy as np
import pytest

import warpwave as ww
from tests.support.cpu import between_forbidden_pages, cpu_target, with_lanes
from tests.support.linear import BF16, F16, F32
from tests.support.planning import plan_of
from tests.support.quantized import E2M1, FP8, drawn
from warpwave.api import call_of
from warpwave.ops import QUANTIZED_LINEAR
from warpwave.ops.gemm.cpu.quantized import QuantizedGemv, QuantizedPackedA
from warpwave.ops.gemm.quantized.problem import QuantizedLinearProblem
from warpwave.ops.quantization.host import packed
from warpwave.verify import routines
from warpwave.verify.harness import Harness

VARIANTS = [QuantizedGemv(4), QuantizedPackedA(2, 512)]
each_variant = pytest.mark.parametrize("variant", VARIANTS, ids=lambda variant: variant.family)
each_width = pytest.mark.parametrize("lanes", [4, 8, 16])


def computed(device, variant, x, weight):
    """By a device that `ww.linear` does not know, in float32."""
    call = call_of(ww.linear, x=x, weight=weight, out_dtype=F32, device="cpu")
    harness = Harness(call.problem, device, rotation=0)
    parts = {"weight_scale": weight.scale, "weight_zero_point": weight.zero_point}
    for name, array in {"x": x, "weight": weight.values, **parts}.items():
        if array is not None:
            device.upload(harness.address(name), np.ascontiguousarray(array))
    routines.own(harness, variant).enqueue(0)
    return harness.download("out")


def every_code(name):
    """A weight that has every code at every place of a line, and its exact values."""
    format, _, scale_dtype = name.partition(" ")
    if format in ("fp8", "int8"):
        codes = np.arange(256, dtype=np.uint8)[:, None] * np.eye(32, dtype=np.uint8)[:, None]
        values = codes.reshape(-1, 32).view(FP8 if format == "fp8" else np.int8)
        scale = np.full((len(values), 1), 0.3, F32)
        return ww.Quantized(values, scale), values.astype(F32) * scale
    # Sixteen groups fill the widest vector of scales, and the seventeenth is left over.
    rows, groups = np.indices((256, 17))
    codes = ((rows + groups).repeat(32, 1) + np.arange(17 * 32) * 7 // 3).astype(np.uint8) % 16
    if format == "mxfp4":
        scale, zero_point = np.where(rows > 252, 255, rows).astype(np.uint8), None
        exact = codes.view(E2M1) * np.where(scale == 255, np.nan, 2.0 ** (scale - 127.0)).repeat(
            32, 1
        )
    else:
        scale, zero_point = (0.3 * (groups - 5)).astype(scale_dtype), (rows // 16).astype(np.uint8)
        exact = (codes.astype("d") - zero_point.repeat(32, 1)) * scale.astype("d").repeat(32, 1)
    weight = ww.Quantized.from_packed(
        format, codes.shape, (1, 32), packed(codes), scale, zero_point
    )
    return weight, exact.astype(F32)


@pytest.mark.sweep
@each_width
@pytest.mark.parametrize("name", ["fp8", "int8", "int4 float32", "int4 float16", "mxfp4"])
def test_every_code_is_decoded_exactly(cpu, lanes, name):
    weight, exact = every_code(name)
    x = np.eye(weight.shape[1], dtype=BF16)[np.r_[:32, -32:0]]
    wanted = (x.astype("d") @ exact.astype("d").T).astype(F32)
    np.testing.assert_array_equal(computed(with_lanes(cpu, lanes), VARIANTS[0], x, weight), wanted)


@pytest.mark.parametrize(
    ("lanes", "variant", "fields"),
    [
        (
            4,
            QuantizedGemv(2),
            {"weight_format": "int4", "weight_block": "row", "zero_points": True},
        ),
        (8, QuantizedGemv(4), {"weight_format": "mxfp4", "gated": True}),
        (8, QuantizedGemv(1), {"x_format": "fp8", "x_block": "2x40", "weight_block": "3x96"}),
        (16, QuantizedGemv(4), {"weight_format": "int4", "weight_block": "1x384", "gated": True}),
        (4, QuantizedPackedA(2, 256), {"x_format": "int8", "weight_format": "int8"}),
        (8, QuantizedPackedA(1, 512), {"weight_format": "int4", "weight_block": "1x32"}),
        (8, QuantizedPackedA(2, 256), {"x_format": "fp8", "x_block": "1x96", "gated": True}),
        (16, QuantizedPackedA(4, 256), {"weight_format": "mxfp4", "dtype": "float16"}),
    ],
    ids=lambda value: getattr(value, "name", str(value)),
)
def test_ragged_blocks_and_k_tiles_at_each_width(cpu, lanes, variant, fields):
    sizes = (7, 51, 8300) if isinstance(variant, QuantizedGemv) else (135, 391, 555)
    for layout in ("unaligned", "columns"):
        layouts = {"x_layout": layout, "weight_layout": layout}
        problem = QuantizedLinearProblem(*sizes, bias=True, **layouts, **fields)
        harness = Harness(problem, with_lanes(cpu, lanes), rotation=0)
        assert routines.own(harness, variant).check().failure is None


@each_variant
@pytest.mark.parametrize("format", ["fp8", "int4"])
def test_results_are_exact_to_float32_and_nothing_is_read_outside_an_operand(cpu, variant, format):
    for m, n, k in [(1, 1, 33), (5, 7, 64), (19, 13, 500), (3, 200, 521)]:
        weight, exact = drawn((n, k), format, (1, 32), F16, zero_points=format == "int4")
        x, exact_x = drawn((m, k), "fp8", (1, 32), seed=1)
        if format == "int4":
            x = exact_x = exact_x.astype(BF16)
        exact_x = exact_x.astype("d")
        for at_end in (False, True):
            place = functools.partial(between_forbidden_pages, at_end=at_end)
            operands = (
                o.map(place) if isinstance(o, ww.Quantized) else place(o) for o in (x, weight)
            )
            result = ww.linear(*operands, out_dtype=F32, variant=variant.name)
            assert (abs(result - exact_x @ exact.T) <= 2**-20 * abs(exact_x) @ abs(exact).T).all()


@each_width
@pytest.mark.parametrize(
    "fields",
    [{"weight_format": "int4"}, {"weight_format": "mxfp4"}, {}, {"x_format": "fp8"}],
    ids=str,
)
def test_the_default_streams_few_rows_and_packs_many(lanes, fields):
    for m in (1, 2, 4, 32, 256, 5000):
        for n, k in [(896, 896), (4096, 14336)]:
            problem = QuantizedLinearProblem(m, n, k, **fields)
            best = QUANTIZED_LINEAR.candidates(problem, cpu_target(lanes))[0]
            assert best == QuantizedGemv(m) if m <= 4 else isinstance(best, QuantizedPackedA)


@pytest.mark.parametrize("units", [1, 2, 7, 96])
def test_a_block_never_outgrows_the_kernels_arrays(units):
    for n in (1, 511, 513, 2048, 2049, 4097, 128256):
        plan = plan_of(VARIANTS[0], QuantizedLinearProblem(3, n, 64), cpu_target(8, units))
        assert 0 < plan.launches[-1].arguments[-1].value <= QuantizedGemv.max_block_n
