"""What a GEMM's row asks for beyond sizes, types and layout: its epilogue, batch and scales."""

import re
from dataclasses import replace

from warpwave.core.problem import parse_choice, parse_flag, parse_size
from warpwave.formats.shapes.dtypes import is_given, type_in
from warpwave.formats.shapes.gemm import Gemm
from warpwave.formats.shapes.sheet import Record
from warpwave.ops.gemm.epilogue import ACTIVATIONS
from warpwave.ops.gemm.matmul.problem import EPILOGUES

_BATCH = ("batch", "batch_count", "B")
_BIAS = ("bias", "bias_vector")
_BIAS_TYPE = ("bias_type", "bias_dtype")
_AITER_FLAGS = {"scaleAB": "scaled operands", "bpreshuffle": "pre-shuffled weights"}
# Of rocblas-bench and hipblaslt-bench. Each is off when it is 0, false or absent.
_LACKING = {
    **dict.fromkeys(("scaleA", "scaleB", "amaxScaleA", "amaxScaleB"), "scaled operands are"),
    **dict.fromkeys(("scaleC", "scaleD", "scaleE", "scaleAlpha_vector"), "scaled results are"),
    **dict.fromkeys(("swizzleA", "swizzleB"), "swizzled operands are"),
    **dict.fromkeys(("compute_input_typeA", "compute_input_typeB"), "converted operands are"),
    **dict.fromkeys(("amaxD", "use_e"), "a second result is"),
    "composite_compute_type": "fp8 arithmetic is",
    "math_mode": "TF32 arithmetic is",
    "gradient": "a gradient epilogue is",
    "bias_stride": "a bias for each GEMM of a batch is",
    "grouped_gemm": "a grouped GEMM is",
}
_OFF = ("0", "0.0", "-1", "false", "no", "none", "invalid", "non-supported type")
OPTION_COLUMNS = (
    *(*_BATCH, *_BIAS, *_BIAS_TYPE, *_AITER_FLAGS, *_LACKING, "bias_source"),
    *("activation", "activation_type", "gated", "residual", "rms_norm", "wide_x"),
    *("epilogue", "alpha", "alphai", "beta", "betai"),
)
_HIPBLASLT_ACTIVATIONS = {"gelu": "gelu_tanh", "swish": "silu"}


def is_on(record: Record, column: str) -> bool:
    return record.text(column).lower() not in ("", *_OFF)


def with_options(record: Record, gemm: Gemm, is_quantized: bool = False) -> tuple[Gemm, list[str]]:
    """Also gives the refusals. Quantised operands have scales, and a layout of our own."""
    refusals = [
        f"{record.column(column)}: {_AITER_FLAGS[column]} are not supported"
        for column in record.filled(*_AITER_FLAGS)
        if record.value(column, parse_flag) and not is_quantized
    ]
    refusals += [
        f"{record.cited(column)}: {_LACKING[column]} not supported"
        for column in record.filled(*_LACKING)
        if is_on(record, column)
    ]
    batches = {column: record.value(column, parse_size) for column in record.filled(*_BATCH)}
    if len(set(batches.values())) > 1:
        refusals.append(f"{', '.join(map(record.cited, batches))}: the batch is given two ways")
    activation, refusal = _activation(record)
    gemm = replace(
        gemm,
        batch=max(batches.values(), default=1),
        epilogue=_epilogue(record),
        bias=_any_flag(record, *_BIAS),
        activation=activation,
        gated=_any_flag(record, "gated"),
        residual=_any_flag(record, "residual"),
        rms_norm=_any_flag(record, "rms_norm"),
        wide_x=_any_flag(record, "wide_x"),
    )
    return gemm, [*refusals, *refusal, *_other_addends(record, gemm)]


def _any_flag(record: Record, *columns: str) -> bool:
    return any(record.value(column, parse_flag) for column in record.filled(*columns))


def _activation(record: Record) -> tuple[str | None, list[str]]:
    parse = parse_choice(*ACTIVATIONS)
    ours = record.value("activation", parse) if record.text("activation") else None
    if not is_on(record, "activation_type"):
        return ours, []
    theirs = record.text("activation_type").lower()
    theirs = _HIPBLASLT_ACTIVATIONS.get(theirs, theirs)
    if theirs not in ACTIVATIONS or ours not in (None, theirs):
        return ours, [f"{record.cited('activation_type')}: this activation is not supported"]
    return theirs, []


def _epilogue(record: Record) -> str:
    factors = {"alpha": 1 + 0j, "beta": 0j}
    for name in record.filled(*factors):
        factors[name] = record.value(name, _parse_factor)
    for name in record.filled("alphai", "betai"):
        factors[name.removesuffix("i")] += 1j * record.value(name, _parse_factor)
    named = record.value("epilogue", parse_choice(*EPILOGUES)) if record.text("epilogue") else None
    implied = "beta" if factors["beta"] != 0 else "plain" if factors["alpha"] == 1 else "alpha"
    return max(named or "plain", implied, key=EPILOGUES.index)


def _parse_factor(text: str) -> complex:
    # rocBLAS prints a complex number as (1: 0), or as (1,0) in YAML, where NaN is .nan.
    parts = re.split(r"[\s:,]+", text.strip("() "), maxsplit=1) if "(" in text else [text]
    try:
        real, *imaginary = (complex(re.sub(r"\.(?=nan|inf)", "", part)) for part in parts)
    except ValueError:
        raise ValueError("expected a number") from None
    return real + 1j * sum(imaginary)


def _other_addends(record: Record, gemm: Gemm) -> list[str]:
    """Tools name the types of the bias and of C even where there is none."""
    refusals = []
    for column in _BIAS_TYPE if gemm.bias else ():
        if is_given(record, column) and type_in(record, column) != gemm.dtype:
            refusals.append(f"{record.cited(column)}: the bias must have the operands' type")
    if gemm.bias and record.text("bias_source").lower() not in ("", "d"):
        refusals.append(f"{record.cited('bias_source')}: only the result can have a bias")
    for column in ("c_type", "c_dtype") if gemm.epilogue == "beta" else ():
        if is_given(record, column) and type_in(record, column) != gemm.out_dtype:
            refusals.append(f"{record.cited(column)}: C must have the result's type")
    return refusals
