"""The element types of a GEMM, as other tools' columns, kernels and files name them."""

import functools
import re
from dataclasses import dataclass

from warpwave.core.dtypes import dtype_name, real_dtype
from warpwave.formats.shapes.sheet import Record, shortened
from warpwave.ops.gemm.problem import ALL_TYPES, NARROW_TYPES

# The columns for both operands, for each alone, for the result and for the accumulators.
BOTH_COLUMNS = ("dtype", "in_dtype", "input_dtype", "input_type", "data_type", "precision")
X_COLUMNS = ("q_dtype_a", "a_type", "a_dtype", "dtype_a", "x_dtype")
WEIGHT_COLUMNS = ("q_dtype_w", "b_type", "b_dtype", "dtype_b", "w_dtype", "weight_dtype")
RESULT_COLUMNS = (
    "out_dtype",
    "output_dtype",
    "output_type",
    "d_type",
    "d_dtype",
    "c_type",
    "c_dtype",
)
COMPUTE_COLUMNS = ("compute_type", "compute_dtype", "acc_type", "acc_dtype", "accum_dtype")
TYPE_COLUMNS = (*BOTH_COLUMNS, *X_COLUMNS, *WEIGHT_COLUMNS, *RESULT_COLUMNS, *COMPUTE_COLUMNS)

TF32_REFUSAL = "TF32 arithmetic is not supported, and float32 is another problem"
_QUANTISED_REFUSAL = "quantised and integer operands of this kind are not supported"
_BLAS_NAMES = {
    **{"h": "float16", "s": "float32", "d": "float64", "c": "complex64", "z": "complex128"},
    **{"f32_c": "complex64", "f64_c": "complex128", "i32": "int32", "x": "tf32", "xf32": "tf32"},
    **{"tf32": "tf32", "f8_fnuz": "float8_e4m3fnuz", "bf8_fnuz": "float8_e5m2fnuz"},
}
_NO_TYPE = {"none", "default", "auto", "invalid", "non-supported type", "n/a", "-", "-1"}
# The bits of activations and weights, as in a8w8 or w4a16.
_SCHEME = re.compile(
    r"(?<![a-z0-9])(?!a16w16|w16a16)(a[0-9]{1,2}w|w[0-9]{1,2}a)[0-9]{1,2}(?![0-9])"
)
_NARROW = re.compile(r"(?<![a-z])((mx|nv)?fp[468]|u?int[48]|nf4|awq|gptq|blockscale)(?![0-9])")
_IN_KERNEL = re.compile(r"(?<![a-z])(f8|bf8|f4|i8)(?=gemm|_)")  # f4gemm, _F8_F8_B16
_WIDE = re.compile(r"(?<![a-z])(bf16|fp16|fp32|b?float16)")


@dataclass(frozen=True)
class Types:
    dtype: str  # of a row that fails, whatever says best what its operands are
    out_dtype: str
    refusals: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()


@functools.lru_cache(maxsize=256)
def known_type(text: str) -> str | None:
    """Our name for it, also where BLAS spells it `bf16_r`. For a type that we lack, some name."""
    name = text.lower().removeprefix("c_").removesuffix("_r")
    try:
        return _BLAS_NAMES.get(name) or dtype_name(name)
    except ValueError:
        return shortened(name) if _SCHEME.search(name) or _NARROW.search(name) else None


def names_a_type(record: Record) -> bool:
    return bool(given_types(record, (*BOTH_COLUMNS, *X_COLUMNS, *WEIGHT_COLUMNS, "d_type")))


def read_types(record: Record, default: str) -> Types:
    """Of the operands and the result."""
    kinds = BOTH_COLUMNS, X_COLUMNS, WEIGHT_COLUMNS, RESULT_COLUMNS
    both, first, second, result = (given_types(record, columns) for columns in kinds)
    if not (both or first or second) and "d_type" in result:
        both = ["d_type"]  # all that an old hipblaslt-bench prints
    # `dtype` yields to the operands' own columns. Where one is missing, it stands for that one.
    columns = [*first, *second, *(() if first and second else both)]
    types = {column: type_in(record, column) for column in columns}
    distinct = list(dict.fromkeys(types.values())) or [default]
    dtype = "×".join(distinct)
    # A command's `--precision` also sets the type of the result.
    common = type_in(record, both[0]) if both else dtype
    out_dtype = type_in(record, result[0]) if result else common

    if lacking := [column for column, name in types.items() if name not in ALL_TYPES]:
        name = types[lacking[0]]
        why = TF32_REFUSAL if name == "tf32" else _QUANTISED_REFUSAL
        if not known_type(record.text(lacking[0])):
            why = "operands of this type are not supported"
        return Types(dtype, out_dtype, (f"{record.column(lacking[0])}={name}: {why}",))
    if len(distinct) > 1:
        cited = ", ".join(map(record.cited, columns))
        return Types(dtype, out_dtype, (f"{cited}: operands of two types are not supported",))
    if named := _quantisation_by_name(record, has_type=bool(columns)):
        scheme, source = named
        refusal = f"going by {source}, this is {scheme}: {_QUANTISED_REFUSAL}"
        return Types(scheme, out_dtype if result else scheme, (refusal,))
    return _with_compute_type(record, Types(dtype, out_dtype))


def type_in(record: Record, column: str) -> str:
    """Other tools keep gaining types, so an unknown one is a bad value in our columns only."""
    text = record.text(column)
    if name := known_type(text):
        return name
    return record.value(column, dtype_name) if column in ("dtype", "out_dtype") else shortened(text)


def is_given(record: Record, column: str) -> bool:
    return bool(given_types(record, (column,)))


def given_types(record: Record, columns: tuple[str, ...]) -> list[str]:
    return [
        column
        for column in record.filled(*columns)
        if column in ("dtype", "out_dtype") or record.text(column).lower() not in _NO_TYPE
    ]


def _with_compute_type(record: Record, types: Types) -> Types:
    ours = "float32" if types.dtype in NARROW_TYPES else types.dtype
    for column in given_types(record, COMPUTE_COLUMNS):
        theirs = type_in(record, column)
        if theirs == types.dtype != ours:
            remark = f"Where the file accumulates in {theirs}, our kernels do so in {ours}."
            return Types(types.dtype, types.out_dtype, remarks=(remark,))
        if theirs not in (ours, real_dtype(ours)):
            why = TF32_REFUSAL if theirs == "tf32" else f"we accumulate {types.dtype} in {ours}"
            return Types(types.dtype, types.out_dtype, (f"{record.cited(column)}: {why}",))
    return types


def is_quantised_by_name(record: Record) -> bool:
    return _quantisation_by_name(record, names_a_type(record)) is not None


def _quantisation_by_name(record: Record, has_type: bool) -> tuple[str, str] | None:
    """The scheme and what told of it. Many of aiter's quantised tables have no column for it."""
    if not has_type and (scheme := in_file_name(record.sheet.path.name.lower())):
        return scheme, "the file's name, as no column gives the operands' type"
    kernel = record.text("kernelName").lower()
    if match := _SCHEME.search(kernel) or _NARROW.search(kernel) or _IN_KERNEL.search(kernel):
        return match[0], record.column("kernelName")
    return None


@functools.lru_cache(maxsize=16)
def in_file_name(name: str) -> str | None:
    # In "qwen_fp8_bf16_gemm.csv", fp8 belongs to the model's name.
    match = _SCHEME.search(name) or (None if _WIDE.search(name) else _NARROW.search(name))
    return match[0] if match else None
