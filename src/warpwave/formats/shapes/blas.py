"""One call of rocBLAS or hipBLASLt, in the words that their benchmarks and logs share."""

import re
from dataclasses import replace

from warpwave.core.problem import parse_choice
from warpwave.formats.shapes.dtypes import TYPE_COLUMNS, known_type, names_a_type, read_types
from warpwave.formats.shapes.gemm import column_major
from warpwave.formats.shapes.header import column_key
from warpwave.formats.shapes.options import OPTION_COLUMNS, is_on, with_options
from warpwave.formats.shapes.row import ShapeRow, other_row, refused, times_in
from warpwave.formats.shapes.sheet import Record, Sheet, shortened
from warpwave.formats.shapes.unknown import unknown_columns
from warpwave.ops import GEMM, LINEAR

# Beside `transA`, any of these marks a table as BLAS's.
_BLAS_COLUMNS = (
    *("lda", "ldb", "ldc", "ldd", "stride_a", "stride_b", "batch_count", "a_type", "d_type"),
    *("rocblas-Gflops", "hipblaslt-Gflops"),
)
_MEMORY_COLUMNS = (
    *("transA", "transB", "lda", "ldb", "ldc", "ldd", "lde"),
    *(f"stride_{matrix}" for matrix in "abcde"),
)
# These sound as if they changed the problem, but steer the benchmark or describe what is off.
_HARMLESS_COLUMNS = (
    *("any_stride", "flush_batch_count", "batch_mode", "scale_type", "aux_type", "log_datatype"),
    *("activation_arg1", "activation_arg2"),
)
_KEYS = frozenset(
    map(column_key, (*TYPE_COLUMNS, *OPTION_COLUMNS, *_MEMORY_COLUMNS, *_HARMLESS_COLUMNS))
)
# The first letter of rocblas_sgemm is its type.
_FUNCTION = re.compile(
    r"(rocblas_|testing_)?(?P<type>[hsdcz])?gemm(?P<batched>(_strided)?_batched)?(_ex3?)?(_64)?"
    r"|matmul|"
)
_ORDER_REMARK = "BLAS is column-major, so the file's m is our N, and its n is our M."


def is_blas(sheet: Sheet) -> bool:
    return sheet.has_any("transA", "transB") and sheet.has_any(*_BLAS_COLUMNS)


def blas_row(record: Record, op: str | None, is_request: bool = False) -> ShapeRow:
    """A problem of `gemm` where that can express it, unless `op` asks for one of `linear`.

    A request holds the arguments of a benchmark, which corrects some before it prints them.
    """
    name = record.text("function") or record.text("rocblas_function")
    function = _FUNCTION.fullmatch(name.lower())
    if refusal := _why_no_gemm(record, name, is_gemm=bool(function)):
        given = {name: record.text(name) for name in ("m", "n", "k", "batch_count")}
        return other_row(name or "blas", given, refusal)
    assert function
    m, n, k = (record.size(name) for name in "MNK")
    letters = "".join(_letter(record, column) for column in ("transA", "transB"))
    is_lt = name == "matmul" or record.sheet.has_any("hipblaslt-Gflops")
    default = known_type(function["type"] or ("h" if is_lt else "s"))
    assert default
    types = read_types(record, default)
    leading = _count(record, "lda"), _count(record, "ldb")
    gemm = column_major((m, n, k), letters, leading, types.dtype, types.out_dtype)
    gemm, refusals = with_options(record, gemm)
    remarks = []
    if gemm.batch > 1:
        refusals += _shared_operands(record)
        if "gemm" in name and not function["batched"]:
            refusals.append(f"{record.cited('batch_count')}: the function {name} takes no batch")
    if not is_request:  # a benchmark raises a leading dimension that is too small
        rows = {"lda": m if letters[0] == "N" else k, "ldb": k if letters[1] == "N" else n}
        refusals += _too_narrow(record, {**rows, "ldc": m, "ldd": m})
    if not (function["type"] or names_a_type(record)):
        remarks.append(f"Rows that give no type are read as {default}, the benchmark's default.")
    # Only a problem of `linear` can say that rows are unaligned.
    is_linear = op == LINEAR.name or (op is None and gemm.is_unaligned)
    row = gemm.row(LINEAR.name if is_linear else GEMM.name, times=times_in(record))
    row = refused(row, *types.refusals, *refusals, *unknown_columns(record, row.problem, _KEYS))
    return replace(row, remarks=(_ORDER_REMARK, *row.remarks, *types.remarks, *remarks))


def _why_no_gemm(record: Record, function: str, is_gemm: bool) -> str | None:
    if not is_gemm:
        return f"the function {shortened(function)} is not a GEMM"
    if is_on(record, "grouped_gemm"):
        return f"{record.cited('grouped_gemm')}: a grouped GEMM is not supported"
    if record.text("yaml"):
        return f"its problems are in {shortened(record.text('yaml'))}: give us that file"
    if missing := [name for name in "mnk" if not record.sheet.has_any(name)]:
        return f"it does not give {', '.join(missing)}, so it is cut short or is not a GEMM"
    if empty := [name for name in ("m", "n", "k", "batch_count") if record.text(name) == "0"]:
        return f"{record.cited(empty[0])}: an empty GEMM has nothing to tune"
    return None


def _letter(record: Record, column: str) -> str:
    return str(record.value(column, parse_choice("N", "T", "C"))) if record.text(column) else "N"


def _count(record: Record, column: str) -> int:
    """0 where it is left to the benchmark."""
    return 0 if record.plain(column) in ("", "0", "0.0", "-1") else record.size(column)


def _shared_operands(record: Record) -> list[str]:
    # Where the result has no stride either, all are left to the benchmark.
    if not (is_on(record, "stride_c") or is_on(record, "stride_d")):
        return []
    return [
        f"{record.cited(column)}: a problem of gemm cannot share one operand among its batch"
        for column in record.filled("stride_a", "stride_b")
        if record.plain(column) in ("0", "0.0")
    ]


def _too_narrow(record: Record, rows: dict[str, int]) -> list[str]:
    return [
        f"{record.cited(column)}: too small for a column-major matrix of {least} rows"
        for column, least in rows.items()
        if 0 < _count(record, column) < least
    ]
