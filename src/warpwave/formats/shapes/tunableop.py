"""PyTorch TunableOp's untuned and tuned files."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from warpwave.formats.shapes.dtypes import TF32_REFUSAL, known_type
from warpwave.formats.shapes.gemm import column_major
from warpwave.formats.shapes.row import InputTime, ShapeRow, input_times, other_row, refused
from warpwave.formats.shapes.sheet import (
    Row,
    bad_value,
    first_lines,
    read_rows,
    shortened,
    within_limit,
)

_START = re.compile(r'\s*"?(?:Validator|\w*TunableOp_[\w:<>]*)"?\s*?([,;\t])')
_OPERATOR = re.compile(r"(?P<kind>[A-Za-z]+)TunableOp_(?P<types>[\w:<>]{1,99})_[NTC]{2}")
_SIZE = "0*[1-9][0-9]{0,17}"
_PROBLEM = re.compile(
    rf"(?P<letters>[ntc]{{2}})_(?P<m>{_SIZE})_(?P<n>{_SIZE})_(?P<k>{_SIZE})"
    rf"(?:_B_(?P<batch>{_SIZE}))?"
    rf"(?:_ld_(?P<lda>{_SIZE})_(?P<ldb>{_SIZE})_{_SIZE})?"
    rf"(?:_B_(?P<late_batch>{_SIZE}))?(?P<scaling>_(?:rw|bias)_\w*)?"
)
_DENSE_KINDS = ("Gemm", "GemmAndBias", "GemmStridedBatched")
# A scaled GEMM names three types: those of its operands, and that of its result.
_TYPE = re.compile(r"Float[48]_[^_]+(?:_x2)?|[^_]+")
_COMPLEX_TYPES = {"c10::complex<float>": "complex64", "c10::complex<double>": "complex128"}
_HARDWARE_VALIDATORS = ("GCN_ARCH_NAME", "DEVICE_NAME")


def tunableop_start(text: str) -> tuple[str, int] | None:
    """The delimiter and the first line's number, if this is such a file."""
    matches = ((_START.match(line[:200]), number) for number, line in first_lines(text))
    return next(((match[1], number) for match, number in matches if match), None)


def read_tunableop(path: Path, text: str, delimiter: str, first_line: int) -> Iterator[ShapeRow]:
    hardware_on_line = {}

    def problem_rows() -> Iterator[Row]:
        hardware = ""
        for line, cells in read_rows(path, text, delimiter, first_line):
            cells += [""] * 4
            if cells[0] != "Validator":
                hardware_on_line[line] = hardware
                yield line, cells
            elif cells[1] in _HARDWARE_VALIDATORS:
                hardware = cells[2].partition(":")[0]  # gfx942:sramecc+:xnack-

    for line, (operator, sizes, _, milliseconds, *_) in within_limit(path, problem_rows()):
        times = input_times(milliseconds.replace(",", "."), hardware_on_line[line], 1000)
        yield _row(path, line, operator, sizes, times)


def _row(
    path: Path, line: int, operator: str, sizes: str, times: tuple[InputTime, ...]
) -> ShapeRow:
    named, given = _OPERATOR.fullmatch(operator), _PROBLEM.fullmatch(sizes)
    kind, is_operator, _ = operator.partition("TunableOp_")
    if is_operator and kind.isalnum() and kind not in _DENSE_KINDS and not (named and given):
        refusal = f"{shortened(operator)} is not supported"
        return replace(other_row(kind, {"problem": sizes}, refusal), input_times=times)
    if not named:
        expected = "expected an operator such as GemmTunableOp_BFloat16_TN"
        raise bad_value(path, line, "1 (operator)", operator, expected)
    if not given:
        expected = "expected positive sizes such as tn_4096_16_1024"
        raise bad_value(path, line, "2 (problem)", sizes, expected)
    names = _TYPE.findall(named["types"]) or [""]
    types = [_COMPLEX_TYPES.get(name) or known_type(name) for name in names]
    is_dense = kind in _DENSE_KINDS and len(types) == 1 and not given["scaling"]
    if is_dense and not types[0]:
        expected = "expected a type such as BFloat16 or Half"
        raise bad_value(path, line, "1 (operator)", operator, expected)
    dtype, out_dtype = types[0] or names[0], types[-1] or names[-1]
    m, n, k, lda, ldb = (int(given[name] or 0) for name in ("m", "n", "k", "lda", "ldb"))
    batch = given["batch"] or given["late_batch"]
    gemm = column_major((m, n, k), given["letters"], (lda, ldb), dtype, out_dtype)
    gemm = replace(gemm, batch=int(batch or 1), bias=kind == "GemmAndBias")
    row = gemm.row("gemm" if batch else "linear", times=times)
    if not is_dense:
        asked = f"{operator}{shortened(given['scaling'] or '')}"
        return refused(row, f"{asked}: a {kind} of {dtype} operands is not supported")
    return refused(row, TF32_REFUSAL) if dtype == "tf32" else row
