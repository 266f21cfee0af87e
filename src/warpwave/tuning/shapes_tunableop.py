"""PyTorch TunableOp's untuned and tuned files."""

import re
from collections.abc import Iterator
from pathlib import Path

from warpwave.model import Problem, Tensor
from warpwave.model.dtypes import dtype_name
from warpwave.ops.gemm.problem import GemmProblem
from warpwave.ops.linear.problem import LinearProblem
from warpwave.ops.product.problem import layout_of
from warpwave.tuning.shapes_row import ShapeRow, input_times
from warpwave.tuning.shapes_sheet import Row, bad_value, first_lines, read_rows, within_limit

_START = re.compile(r'\s*"?(?:Validator|\w*TunableOp_[\w:<>]*)"?\s*?([,;\t])')
_OPERATOR = re.compile(r"(?P<kind>[A-Za-z]+)TunableOp_(?P<types>[\w:<>]{1,99})_[NTC]{2}")
_SIZE = "0*[1-9][0-9]{0,17}"
# BLAS is column-major: its first operand is our weight, and its first size is our N.
_PROBLEM = re.compile(
    rf"(?P<weight>[ntc])(?P<x>[ntc])_(?P<N>{_SIZE})_(?P<M>{_SIZE})_(?P<K>{_SIZE})"
    rf"(?:_B_(?P<batch>{_SIZE}))?"
    rf"(?:_ld_(?P<weight_pitch>{_SIZE})_(?P<x_pitch>{_SIZE})_{_SIZE})?"
    rf"(?:_B_(?P<late_batch>{_SIZE}))?(?:_(?:rw|bias)_\w*)?"
)
# A scaled product names three types, of which the first is the input's.
_FIRST_TYPE = re.compile(r"Float[48]_[^_]+|[^_]*")
_TYPES = {
    "tf32": "float32",
    "c10::complex<float>": "complex64",
    "c10::complex<double>": "complex128",
}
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
        yield ShapeRow(*_problem(path, line, operator, sizes), times)


def _problem(path: Path, line: int, operator: str, sizes: str) -> tuple[Problem, str | None]:
    named, given = _OPERATOR.fullmatch(operator), _PROBLEM.fullmatch(sizes)
    if not named:
        expected = "expected an operator such as GemmTunableOp_BFloat16_TN"
        raise bad_value(path, line, "1 (operator)", operator, expected)
    if not given:
        expected = "expected positive sizes such as tn_4096_16_1024"
        raise bad_value(path, line, "2 (problem)", sizes, expected)
    type_text = _FIRST_TYPE.findall(named["types"])[0]
    try:
        dtype = _TYPES.get(type_text) or dtype_name(type_text)
    except ValueError as error:
        raise bad_value(path, line, "1 (operator)", operator, error) from None
    m, n, k = (int(given[name]) for name in "MNK")
    batch = given["batch"] or given["late_batch"]
    if named["kind"] in ("Gemm", "GemmStridedBatched") and (batch or dtype.startswith("complex")):
        letters = given["x"].upper(), given["weight"].upper()
        return GemmProblem(m, n, k, dtype, *letters, int(batch or 1)), None
    problem = LinearProblem(
        *(m, n, k, dtype),
        bias=named["kind"] == "GemmAndBias",
        x_layout=_layout(m, k, dtype, given["x"] == "n", given["x_pitch"]),
        weight_layout=_layout(n, k, dtype, given["weight"] != "n", given["weight_pitch"]),
    )
    if named["kind"] not in ("Gemm", "GemmAndBias"):
        return problem, f"{named['kind']}TunableOp is not supported"
    return problem, None


def _layout(rows: int, columns: int, dtype: str, by_rows: bool, pitch: str | None) -> str:
    """What a call on this matrix is described as, so that the call finds the tuned row."""
    step = max(int(pitch or 0), columns if by_rows else rows)
    return layout_of(Tensor((rows, columns), (step, 1) if by_rows else (1, step), dtype, 0))
