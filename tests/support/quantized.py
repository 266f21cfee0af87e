"""Quantised operands drawn at random, and `linear` on them against their exact values."""

import itertools

import numpy as np

import warpwave as ww
from tests.support.linear import BF16, F32, Guarded, libraries_on, mismatch, reference, shuffled
from warpwave.api import call_of
from warpwave.core.dtypes import numpy_dtype, unit_roundoff
from warpwave.ops import QUANTIZED_LINEAR
from warpwave.ops.quantization.host import packed

FP8 = numpy_dtype("float8_e4m3fn")
E2M1 = numpy_dtype("float4_e2m1fn")


def drawn(shape, format, block=None, scale_dtype=F32, zero_points=False, reordered=False, seed=0):
    """A `Quantized` in NumPy's arrays, and its exact values, which are about 1 / sqrt(K)."""
    rng, (rows, columns) = np.random.default_rng([seed, *shape]), (1, *shape)[-2:]
    block = block or (1, {"int4": 128, "mxfp4": 32}.get(format, max(columns, 1)))
    grid = (*shape[:-2], -(-rows // block[0]), -(-columns // block[1]))[-len(shape) :]

    def spread(one):
        one = one.repeat(block[1], -1)[..., :columns]
        return one.repeat(block[0], -2)[..., :rows, :] if len(shape) > 1 else one

    zero_point = rng.integers(16, size=grid, dtype=np.uint8) if zero_points else None
    if format in ("fp8", "int8"):
        values = rng.normal(0, 40, shape).clip(-128, 127).astype(FP8 if format == "fp8" else "i1")
        exact, deviation = values.astype("d"), 40
    else:
        codes = rng.integers(16, size=shape, dtype=np.uint8)
        values, deviation = packed(codes), 4
        exact = codes.view(E2M1).astype("d") if format == "mxfp4" else codes - 8.0
        exact = exact + 8 - spread(zero_point) if zero_points else exact
    factors = rng.uniform(0.25, 1.5, grid) / deviation / np.sqrt(max(columns, 1))
    if format == "mxfp4":
        scale = (np.log2(factors).round() + 127).astype(np.uint8)
        exact = exact * spread(2.0 ** (scale - 127.0))
    else:
        scale = factors.astype(scale_dtype)
        exact = exact * spread(scale.astype("d"))
    order = rng.permutation(columns).astype(np.int32) if reordered else None
    if reordered:
        exact[..., order] = exact.copy()
    return ww.Quantized.from_packed(format, shape, block, values, scale, zero_point, order), exact


def placed(array, device, library=None):
    """In the device's own arrays, with NaN all round."""
    if isinstance(array, ww.Quantized):
        return array.map(lambda part: placed(part, device, library))
    return Guarded(array, library or libraries_on(device)[0], device).array


def variants_of(call, seeded=1):
    """From each family: its most promising variant, and a few others. They are compiled."""
    op, problem, target = QUANTIZED_LINEAR, call.problem, call.device.target
    candidates, chosen = op.candidates(problem, target), []
    for family in op.families:
        if family.runs_on(target) and family.serves(problem.gemm):
            chosen += [variant for variant in candidates if type(variant) is family][:1]
            legal = (one for one in shuffled(family) if op.fits(one, problem, target))
            chosen += itertools.islice(legal, seeded)
    if call.tensors["out"].size:
        plans = [op.plan(variant, problem, call.tensors, target) for variant in chosen]
        call.device.compile_all(kernel for plan in plans for kernel in plan.kernels)
    return list(dict.fromkeys(variant.name for variant in chosen))


def check(device, x, weight, *, seeded=1, library=None, **options):
    """Runs a sample of every family, and returns the families' names.

    `weight` is a pair from `drawn`, and `x` is one too or a 16-bit array. Each variant must be
    right, give the same bits twice, and write nothing but its result.
    """
    (x, exact_x), (weight, exact_weight) = x if isinstance(x, tuple) else (x, x), weight
    exact_x, is_weight_only = exact_x.astype("d"), not isinstance(x, ww.Quantized)
    if (norm := options.get("rms_weight")) is not None:
        mean = (exact_x**2).mean(-1, keepdims=True)
        exact_x = exact_x / np.sqrt(mean + options.get("rms_eps", 1e-6)) * norm.astype("d")
    narrow = norm.dtype if norm is not None else x.dtype if is_weight_only else BF16
    dtype = np.dtype(options.get("out_dtype", narrow if is_weight_only else BF16))
    meaning = {name: options.get(name) for name in ("bias", "activation", "gated", "residual")}
    exact, slack = reference(exact_x, exact_weight, **meaning)
    # Each term may be off by this share, independently of the others.
    is_rounded = is_weight_only or norm is not None
    share = unit_roundoff(narrow.name) if is_rounded else 2.0**-11 * (x.dtype == "fp8")
    noise = 5 * share * np.sqrt(np.nan_to_num(exact_x**2 @ exact_weight.T**2, posinf=0))
    if options.get("gated"):
        sizes = abs(reference(exact_x, exact_weight, options.get("bias"))[0]) + noise
        noise = sum(np.split(noise * np.roll(sizes, exact.shape[-1], -1), 2, -1))
    slack = slack + 1.2 * np.nan_to_num(noise, posinf=0)

    library = library or libraries_on(device)[0]
    arguments = {
        name: placed(one, device, library) if isinstance(one, np.ndarray | ww.Quantized) else one
        for name, one in {"x": x, "weight": weight, **options}.items()
    }
    arguments["device"] = device
    blank = np.full((*exact.shape, dtype.itemsize), 0xFF, np.uint8).view(dtype)[..., 0]
    names, failures = variants_of(call_of(ww.linear, **arguments), seeded), []
    for name in names:
        outs = [Guarded(blank, library, device) for _ in range(2)]
        for out in outs:
            ww.linear(**arguments, out=out.array, variant=name)
        memory, again = (out.download() for out in outs)
        failure = mismatch(out.view(memory), exact, slack)
        if not failure and not np.array_equal(memory, again):
            failure = "gave other bits the second time"
        out.view(memory)[...] = blank
        if failure := failure or ((memory != 0xFF).any() and "wrote outside its result"):
            failures.append(f"{name}: {failure}")
    assert names and not failures, "\n".join([f"x {x.shape}, {weight}:", *failures])
    return {name.partition("-")[0] for name in names}
