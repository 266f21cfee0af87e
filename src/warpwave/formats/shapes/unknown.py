"""Columns and flags that we do not read, but whose names say that they change the problem."""

import functools
import re
from collections.abc import Collection
from typing import Literal

from warpwave.core import Problem
from warpwave.formats.shapes.dtypes import known_type
from warpwave.formats.shapes.header import column_key
from warpwave.formats.shapes.sheet import Record, Sheet, shortened
from warpwave.ops import GEMM, LINEAR, QUANTIZED_LINEAR, get_op

# The values that leave the problem alone: for a count 1, for an option "off", for a type the
# problem's own, and for a transposition none, since `N` means another layout to every tool.
Kind = Literal["count", "option", "type", "transposition"]

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# The first that matches a word counts: "quant_type" is an option, and "weight_type" a type.
_KINDS: dict[Kind, str] = {
    "option": (
        r"(de)?quant(i[sz](ed|ation))?|q(type|scheme)|(block)?scal(es?|ed|ing)[a-d]*|w?bits|zp"
        r"|spars(e|ity)|batched|grouped|moe|layouts?|major|conj(ugated?)?|(b?pre)?shuffled?"
        r"|swizzle[ab]|alpha|beta|bias|act|activation|epilogue|residual|accumulate"
        r"|relu|gelu|silu|swiglu|geglu|gated|tf|xf"
    ),
    "transposition": r"trans|transposed?[ab]?|transposition",
    "count": r"n?batch(es|size|count)?|bs|bsz|groups?|experts?|topk|strides?|ld[a-exw]|pitch",
    "type": r"d?types?|datatype|prec|precision|format|fmt",
}
# Whole names, as `column_key` gives them, whose words alone do not tell.
_NAMES: dict[str, Kind] = {
    **dict.fromkeys(("at", "bt", "ta", "tb", "opa", "opb", "transa", "transb"), "transposition"),
    **dict.fromkeys(("b", "g", "e", "l", "topk"), "count"),
    **dict.fromkeys(("qtype", "acttype", "zeropoint", "zeropoints", "blockshape"), "option"),
}
_GRID_OPTIONS = re.compile(r"kernel(size|[hwxy]|height|width)|ksize|filtersize|pad[hwxy]?|axis|dim")
# A word that makes the column a measurement, a label or a tuning parameter: `quant_us`, `group_m`.
_HARMLESS = re.compile(
    r"[mnu]s|time|latency|[tg]?flops|bw|err|error|speedup|notes?|comment|name|id|idx|index|m|tile"
)
_OFF = {
    *("none", "no", "n", "false", "f", "off", "0", "0.0", "null", "nan", "n/a", "na", "-"),
    *("default", "plain", "identity", "dense", "rows", "contiguous", "quanttype.no"),
}
_MAX_CITED = 5


def unknown_columns(record: Record, problem: Problem, read: frozenset[str]) -> list[str]:
    """A refusal, if the row fills such a column. `read` has the keys of those that we know."""
    suspects = _suspects(record.sheet, problem.op, read)
    if not suspects:
        return []
    types = [
        str(value) for name, value in problem.fields().items() if name in ("dtype", "out_dtype")
    ]
    cited = [
        f"{shortened(record.sheet.header[at])}={shortened(cell)}"
        for at, cell in enumerate(record.cells)
        if cell and at in suspects and _matters(suspects[at], record.sheet.header[at], cell, types)
    ]
    if not cited:
        return []
    return [
        f"{', '.join(cited[:_MAX_CITED])}: this seems to change the problem, and we do not read it"
        f" for {problem.op}. If it changes nothing, remove or rename it"
    ]


@functools.lru_cache(maxsize=64)
def _suspects(sheet: Sheet, op: str, read: frozenset[str]) -> dict[int, Kind]:
    kinds = {
        at: _kind(name, op) for at, name in enumerate(sheet.header) if column_key(name) not in read
    }
    return {at: kind for at, kind in kinds.items() if kind}


def _kind(name: str, op: str) -> Kind | None:
    key, words = column_key(name), [word.lower() for word in _WORD.findall(name)]
    is_gemm = op in (LINEAR.name, GEMM.name, QUANTIZED_LINEAR.name)
    if named := _NAMES.get(key):
        return "option" if named == "transposition" and not is_gemm else named
    if any(map(_HARMLESS.fullmatch, words)):
        return None
    for kind, pattern in _KINDS.items():
        if any(re.fullmatch(pattern, word) for word in words):
            return kind
    # `window_h`, for example, resembles the field `window`.
    resembles_field = not set(words).isdisjoint(get_op(op).typical.field_names())
    if not is_gemm and (resembles_field or _GRID_OPTIONS.fullmatch(key)):
        return "count" if "dilation" in words else "option"
    return None


def _matters(kind: Kind, name: str, cell: str, types: Collection[str]) -> bool:
    value = cell.lower()
    if kind == "transposition":
        return True
    if value in _OFF or (len(value) > 1 and known_type(value) in types):
        return False
    if kind == "type":  # a layer's `type` and a table's `format` hold no element type
        return "dtype" in column_key(name) or (len(value) > 1 and known_type(value) is not None)
    if kind == "count":  # and a `group` may be a label
        return value not in ("1", "1.0") and not value[0].isalpha()
    return True
