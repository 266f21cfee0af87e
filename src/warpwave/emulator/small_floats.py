"""The formats that a chip means by "fp8", "bf8" and "fp4", and their conversions."""

import re

from warpwave.emulator.chips import Chip
from warpwave.emulator.statement import Statement
from warpwave.emulator.steps import Operand, Step, Unsupported, integer

FORMATS = ("e4m3", "e5m2", "e4m3_fnuz", "e5m2_fnuz", "e2m1")  # as in small_floats.h
_OCP_FORMATS = {"fp8": "e4m3", "bf8": "e5m2", "fp4": "e2m1"}
CONVERSION = re.compile(r"v_cvt_\w*(fp8|bf8|fp4)\w*")
_ONE = integer(0x3F800000)  # as a float32


def format_on(chip: Chip, name: str) -> str:
    return _OCP_FORMATS[name] + "_fnuz" * chip.has_fnuz


def conversion_step(s: Statement) -> Step:
    """Stochastic rounding, and narrowing with a scale, are unsupported."""
    result, *sources = s.operands
    (name,) = CONVERSION.findall(s.name)
    format = integer(FORMATS.index(format_on(s.chip, name)))
    if s.name == f"v_cvt_f32_{name}":
        return Step("widen_small", [result], [_selected(s, "BYTE", 8), format])
    if s.name == f"v_cvt_pk_f32_{name}":
        return Step("widen_small_pair_f32", [result], [_selected(s, "WORD", 16), _ONE, format])
    first, second, last = s.numbers("op_sel", 3)
    if s.name == f"v_cvt_pk_{name}_f32" and not (first or second):
        return Step("narrow_small_pair", [result.half(last)], [*sources, format])
    match = re.fullmatch(rf"v_cvt_scalef32_pk_(f32|f16|bf16)_{name}", s.name)
    if not match or last or (second and name != "fp4"):
        raise Unsupported
    pair, bits = first + 2 * second, 8 if name == "fp4" else 16
    sources = [sources[0].field(pair * bits, bits), sources[1], format]
    return Step(f"widen_small_pair_{match[1]}", [result], sources)


def _selected(s: Statement, part: str, bits: int) -> Operand:
    """The part of the source that SDWA selects, which is the lowest without it."""
    kind, _, at = s.modifiers.pop("src0_sel", f"{part}_0").partition("_")
    if kind != part:
        raise Unsupported
    return s.operands[1].field(int(at) * bits, bits)
