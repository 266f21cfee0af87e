"""The formats and scales of a list's quantised row, and the problem that they make of its GEMM."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

from warpwave.core import FieldError, Problem
from warpwave.core.dtypes import dtype_name
from warpwave.core.problem import Pair, parse_flag
from warpwave.formats.shapes import dtypes
from warpwave.formats.shapes.dtypes import given_types, known_type, type_in
from warpwave.formats.shapes.gemm import Gemm
from warpwave.formats.shapes.options import is_on
from warpwave.formats.shapes.quantized_names import (
    BLOCKS,
    Spelling,
    in_cell,
    in_name,
    scales_in_cell,
)
from warpwave.formats.shapes.row import InputTime, ShapeRow
from warpwave.formats.shapes.sheet import Record, shortened
from warpwave.ops.gemm.problem import ALL_TYPES, NARROW_TYPES
from warpwave.ops.gemm.quantized.problem import QuantizedLinearProblem
from warpwave.ops.quantization.scheme import (
    DEFAULT_BLOCKS,
    FORMATS,
    block_as_called,
    block_name,
    named_block,
    parse_block,
)

_FORMAT_COLUMNS = ("weight_format", "x_format")
_OWN_FIELDS = {
    **dict.fromkeys(("weight_block", "x_block"), parse_block),
    **dict.fromkeys(("weight_scale_dtype", "x_scale_dtype"), dtype_name),
}
_SCHEME_COLUMNS = ("quant", "quantization", "quantisation", "scheme", "quant_scheme")
_SCALE_COLUMNS = (
    *("scale", "scales", "scaling", "granularity", "q_type"),
    *("block", "block_size", "block_shape", "weight_block_size", "group_size"),
)
_FLAG_COLUMNS = {
    "zero_points": ("zero_points", "zero_point"),
    "reordered": ("reordered", "desc_act", "act_order"),
}
_SYMMETRY_COLUMNS = ("sym", "symmetric")
QUANTIZATION_COLUMNS = (
    *(*_FORMAT_COLUMNS, *_OWN_FIELDS, *_SCALE_COLUMNS, *_SYMMETRY_COLUMNS),
    *(column for columns in _FLAG_COLUMNS.values() for column in columns),
)


class _Refused(Exception):
    pass


@dataclass
class Quantization:
    """What a row says of its operands. With a refusal, `dtype` is the file's word for them."""

    dtype: str = "bfloat16"
    out_dtype: str = ""
    fields: dict[str, Any] = field(default_factory=dict)  # those that a dense problem lacks
    refusal: str | None = None
    remarks: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()  # read besides `QUANTIZATION_COLUMNS`

    def row(self, gemm: Gemm, times: tuple[InputTime, ...]) -> ShapeRow:
        dense = gemm.problem("linear")
        if self.refusal:
            return ShapeRow(dense, self.refusal, times)
        shared = {name: getattr(dense, name) for name in dense.field_names()}
        try:
            problem = as_called(QuantizedLinearProblem(**shared, **self.fields))
        except FieldError as error:
            return ShapeRow(replace(gemm, dtype="unknown").problem("linear"), str(error), times)
        if lacking := ", ".join(gemm.beyond_linear()):
            refusal = f"{lacking} is not supported with quantised operands"
            return ShapeRow(problem, refusal, times, self.remarks)
        return ShapeRow(problem, None, times, self.remarks)


def as_called(problem: Problem) -> Problem:
    """With its blocks as a call describes them, so that the call finds the tuned row."""
    if not isinstance(problem, QuantizedLinearProblem):
        return problem
    weight_block = block_as_called(problem.weight_block, (problem.weight_rows, problem.K))
    x_block = block_as_called(problem.x_block, (problem.M, problem.K))
    return replace(problem, weight_block=weight_block, x_block=x_block)


def read_quantization(record: Record, is_named: bool, is_default: bool) -> Quantization | None:
    """None for a dense row, and for one whose types we lack.

    The operation may be named by the row, or be the default for rows that give no type.
    """
    reading = _Reading(record)
    if reading.has_lacking_type:
        return None
    is_silent = not (reading.cells or record.sheet.has_any("weight_format"))
    is_own = is_named or any(is_on(record, column) for column in _FORMAT_COLUMNS)
    if not is_own:
        reading.consult_names()
    is_wanted = is_named or (is_default and is_silent and not dtypes.is_quantised_by_name(record))
    has_blocks = is_on(record, "weight_block") or is_on(record, "x_block")
    if not (reading.said or is_wanted or has_blocks):
        return None
    try:
        return reading.finish(is_own or not reading.said, is_wanted)
    except _Refused as refusal:
        word = reading.word or "unknown"
        return Quantization(word, word, refusal=str(refusal), columns=reading.scheme_columns)


class _Reading:
    """Gathers what the columns say, then the names, and last what has to be assumed."""

    def __init__(self, record: Record) -> None:
        self.record = record
        self.x_columns = given_types(record, dtypes.X_COLUMNS)
        self.weight_columns = given_types(record, dtypes.WEIGHT_COLUMNS)
        self.both_columns = given_types(record, dtypes.BOTH_COLUMNS)
        columns = *self.x_columns, *self.weight_columns, *self.both_columns
        types = {column: type_in(record, column) for column in columns}
        self.cells = {column: in_cell(record.text(column)) for column in columns}
        self.has_lacking_type = any(
            not self.cells[column] and name not in ALL_TYPES for column, name in types.items()
        )
        self.wide_types = {c: name for c, name in types.items() if not self.cells[c]}
        self.scheme_columns = tuple(
            column for column in record.filled(*_SCHEME_COLUMNS) if in_cell(record.text(column))
        )
        own = [column for column in _FORMAT_COLUMNS if is_on(record, column)]
        self.cells |= {column: in_cell(record.text(column)) for column in self.scheme_columns}
        self.cells |= {column: record.value(column, _parse_format) for column in own}
        self.said = [column for column, cell in self.cells.items() if cell or column in own]
        self.sources = [record.cited(column) for column in self.said]
        self.word = shortened(record.text(self.said[0]).lower()) if self.said else ""
        self.named, self.assumed = Spelling(), list[str]()

    def consult_names(self) -> None:
        """A file's name yields to a column that says that the operands are not quantised."""
        record = self.record
        names = {record.column("kernelName"): record.text("kernelName")}
        in_file_name = dtypes.in_file_name(record.sheet.path.name.lower())
        if in_file_name and (self.said or not self.cells or in_name(record.text("kernelName"))):
            names["the file's name"] = record.sheet.path.name
        known = self._weight_in_columns()
        for source, name in names.items():
            if (found := in_name(name)) and known | self.named | found != known | self.named:
                self.named |= found
                self.sources.append(source)
                self.said.append(source)
        if not self.word and (bits := self.named.x_bits):
            self.word = f"a{bits}w{self.named.bits}"
        self.word = self.word or self.named.format or ""

    def finish(self, has_defaults: bool, is_wanted: bool) -> Quantization:
        """Our own columns have documented defaults. For any other row, a remark gives them."""
        record, weight = self.record, self._weight(is_wanted)
        x_format = self._x_format(weight, has_defaults)
        fields: dict[str, Any] = {"weight_format": weight.format, "x_format": x_format}
        fields |= self._blocks(weight, bool(x_format), has_defaults) | self._flags()
        if not has_defaults and weight.format == "int4" and "zero_points" not in fields:
            self.assumed.append("no zero points")
        wide = set(self.wide_types.values())
        if len(wide) > 1:
            cited = ", ".join(map(record.cited, self.wide_types))
            raise _Refused(f"{cited}: operands of two types are not supported")
        results = given_types(record, dtypes.RESULT_COLUMNS)
        out_dtype = type_in(record, results[0]) if results else ""
        dtype = wide.pop() if wide else out_dtype if out_dtype in NARROW_TYPES else "bfloat16"
        for column in given_types(record, dtypes.COMPUTE_COLUMNS):
            if type_in(record, column) not in ("float32", "int32" if x_format == "int8" else ""):
                raise _Refused(f"{record.cited(column)}: we accumulate in 32 bits")
        remarks = () if has_defaults and not self.assumed else (self._remark(fields),)
        return Quantization(dtype, out_dtype or dtype, fields, None, remarks, self.scheme_columns)

    def _refused(self, reason: str) -> _Refused:
        return _Refused(f"going by {self._sources()}, {reason}" if self.sources else reason)

    def _sources(self) -> str:
        return " and ".join(self.sources)

    def _weight_in_columns(self) -> Spelling:
        found = Spelling()
        for column, cell in self.cells.items():
            if cell and column not in (*self.x_columns, "x_format"):
                found |= cell
        return found

    def _weight(self, is_wanted: bool) -> Spelling:
        record, weight = self.record, self._weight_in_columns()
        for column in _FORMAT_COLUMNS:
            if column in self.cells and not self.cells[column]:
                raise _Refused(f"{record.cited(column)}: only {', '.join(FORMATS)} are supported")
        about_it = (c for c in self.cells if c not in (*self.x_columns, "x_format"))
        for column in about_it:
            cell = self.cells[column]
            if cell | weight != weight if cell else column in self.weight_columns:
                raise self._refused(f"the weight is not {shortened(record.text(column))}")
        weight |= self.named
        if not weight.bits:
            if not is_wanted:
                raise self._refused("the weight is not quantised: give it a weight_format")
            return Spelling("fp8")
        if weight.bits not in (4, 8):
            raise self._refused(f"the weight has {weight.bits} bits: only 4 and 8 are supported")
        if weight.format:
            return weight
        # So it is in aiter's tuners that have no column for the type.
        names = f"{record.sheet.path.name} {record.text('kernelName')}".lower()
        is_fp8 = weight.scales == BLOCKS or "bpreshuffle" in names
        format = "int4" if weight.bits == 4 else "fp8" if is_fp8 else "int8"
        if weight.scales != BLOCKS:
            self.assumed.append(format)
        return replace(weight, format=format)

    def _x_format(self, weight: Spelling, has_defaults: bool) -> str | None:
        """It is the weight's, or x has 16 bits."""
        cells = self.cells
        columns = [column for column in (*self.x_columns, "x_format") if column in cells]
        stated = {cell.bits if (cell := cells[column]) else 16 for column in columns}
        if weight.x_bits and (not columns or weight.x_bits != self.named.x_bits):
            stated.add(weight.x_bits)
        if len(stated) > 1:
            raise self._refused("the type of x is given two ways")
        bits = stated.pop() if stated else self._implied_x_bits(weight, has_defaults)
        formats = {cell.format for column in columns if (cell := cells[column]) and cell.format}
        if bits == 16:
            return None
        if bits == 8 == weight.bits and formats <= {weight.format}:
            return weight.format
        kind = "4-bit activations are" if bits == 4 else "operands of two formats are"
        raise self._refused(
            f"x has {bits} bits and the weight {weight.bits}: {kind} not supported."
            " A quantised x must be fp8 or int8, like its weight"
        )

    def _implied_x_bits(self, weight: Spelling, has_defaults: bool) -> int:
        if weight.bits == 4:
            if not has_defaults and not (self.weight_columns or self.wide_types):
                self.assumed.append("a 16-bit x")
            return 16
        if any(self.cells[column] for column in self.both_columns):
            return 8
        if self.scheme_columns:
            raise self._refused("x may or may not be quantised: add w8a8 or w8a16 to that cell")
        # aiter's tables give only the weight's type, which is that of x too.
        is_aiters = self.weight_columns == ["q_dtype_w"] and not self.wide_types
        if has_defaults or (self.weight_columns and not is_aiters):
            return 16
        self.assumed.append("a quantised x")
        return 8

    def _blocks(self, weight: Spelling, has_x: bool, has_defaults: bool) -> dict[str, Any]:
        record = self.record
        own = {name: record.value(name, _OWN_FIELDS[name]) for name in record.filled(*_OWN_FIELDS)}
        stated = {self._scales(c, weight) for c in record.filled(*_SCALE_COLUMNS)} - {None}
        if in_columns := self._weight_in_columns().scales:
            stated.add(in_columns)
        stated = {"128x128" if scales == BLOCKS else scales for scales in stated}
        if len(stated | {own.get("weight_block")} - {None}) > 1:
            raise self._refused("the scales are given two ways")
        block = own.get("weight_block") or next(iter(stated), weight.scales)
        if has_defaults and not stated:
            return own
        if block is None:
            block = DEFAULT_BLOCKS[str(weight.format)]
            if has_x and record.sheet.has_any("scaleAB"):  # aiter's, for one number each
                block = "tensor"
            # Rows are all that aiter's a8w8 kernels take, and mxfp4 has only one block.
            if not (weight.format == "mxfp4" or self.named.x_bits == 8):
                self.assumed.append("these scales")
        block = parse_block("128x128" if block == BLOCKS else block)
        x_block = block_name(Pair(1, width)) if (width := named_block(block).x) else block
        return {"weight_block": block, **({"x_block": x_block} if has_x else {}), **own}

    def _scales(self, column: str, weight: Spelling) -> str | None:
        text = self.record.plain(column)
        if column == "group_size" and text in ("-1", "-1.0"):
            return "row"
        if not is_on(self.record, column):
            return None
        size = re.fullmatch(r"([1-9]\d{0,8})(\.0)?", text)
        if size and (column == "group_size" or (weight.bits == 4 and "block" in column)):
            return f"1x{size[1]}"
        if scales := scales_in_cell(text):
            return scales
        cited = self.record.cited(column)
        raise _Refused(f"{cited}: expected tensor, row, or a block such as 1x128 or 128x128")

    def _flags(self) -> dict[str, bool]:
        record, flags = self.record, {}
        for name, columns in _FLAG_COLUMNS.items():
            given = {record.value(column, parse_flag) for column in record.filled(*columns)}
            if name == "zero_points":
                given |= {
                    not record.value(c, parse_flag) for c in record.filled(*_SYMMETRY_COLUMNS)
                }
            if len(given) > 1:
                raise self._refused(f"{name} is given two ways")
            if given:
                flags[name] = given.pop()
        return flags

    def _remark(self, fields: dict[str, Any]) -> str:
        shown = ("weight_format", "weight_block", "x_format", "x_block")
        remark = f"Going by {self._sources()}, rows are read as " + ",".join(
            f"{name}={fields[name]}" for name in shown if fields.get(name)
        )
        if self.assumed:
            remark += f". That assumes {' and '.join(self.assumed)}; columns can say otherwise"
        if "fnuz" in self._sources():
            remark += ". Our fp8 is e4m3fn, whose GEMM does the same work"
        return f"{remark}."


def _parse_format(text: str) -> Spelling | None:
    """None for a format that we lack."""
    if not (in_cell(text) or known_type(text)):
        raise ValueError(f"expected one of {', '.join(FORMATS)}")
    return in_cell(text)
