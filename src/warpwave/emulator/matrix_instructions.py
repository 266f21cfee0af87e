"""Lowers MFMA and WMMA."""

import re

from warpwave.emulator.hazards import Producer, Role
from warpwave.emulator.small_floats import FORMATS, format_on
from warpwave.emulator.statement import Statement
from warpwave.emulator.steps import EXEC, Lowered, Step, Unsupported

_ELEMENTS = ("f64", "f32", "f16", "bf16", "i32", "i8", "u8", *FORMATS)  # as in cross_lane.h
_NAME = re.compile(
    r"v_(mfma|wmma)_(f64|f32|i32)_(\d+)x\d+x(\d+)(?:_(\d+)b)?"
    r"_(f64|f32|f16|bf16|i8|iu8|(?:fp8|bf8)_(?:fp8|bf8)|f8f6f4)"
)
# By the fields CBSZ for A and BLGP for B. Those of 6 and 4 bits, which follow, are unsupported.
_F8F6F4 = ("fp8", "bf8")


def lower_matrix(s: Statement) -> Lowered:
    match = _NAME.fullmatch(s.name)
    if not match or (match[1] == "wmma" and s.wave_size != 32):
        raise Unsupported
    kind, accum_type, side, depth, blocks, input_type = match.groups("1")
    types = _input_types(s, input_type)
    sizes = [int(side), int(depth), int(blocks)]
    result, a, b, c = s.operands
    lowered = Lowered(
        "matrix",
        [Step(kind, [result], [a, b, c], [*map(_ELEMENTS.index, (*types, accum_type)), *sizes])],
    )
    producer = Producer.WMMA if kind == "wmma" else _producer(input_type, int(side), int(blocks))
    is_xdl = producer.name.startswith("XDL")
    lowered.reads(Role.SRC_AB, a, b, s.mask(EXEC))
    lowered.reads(Role.XDL_SRC_C if is_xdl else Role.GEMM_SRC_C, c, if_same=Role.SAME_SRC_C)
    if is_xdl:
        lowered.holds(Producer[producer.name.replace("XDL", "XDL_SRC_C")], c)
    lowered.writes(Role.OTHER, producer, result)
    return lowered


def _input_types(s: Statement, suffix: str) -> list[str]:
    """Of A and B."""
    if suffix == "iu8":
        *signs, negates_c = s.numbers("neg_lo", 3)
        if negates_c:  # which has no meaning for integers
            raise Unsupported
        return ["i8" if is_signed else "u8" for is_signed in signs]
    if suffix == "f8f6f4":
        return [format_on(s.chip, _F8F6F4[s.number(field)]) for field in ("cbsz", "blgp")]
    if "_" in suffix:
        return [format_on(s.chip, name) for name in suffix.split("_")]
    return [suffix] * 2


def _producer(input_type: str, side: int, blocks: int) -> Producer:
    if input_type == "f64":
        return Producer[f"DGEMM_{side}X{side}"]
    passes = max(side // 4 * (2 if input_type in ("f32", "f8f6f4") or blocks > 1 else 1), 2)
    return Producer[f"{'SGEMM' if input_type == 'f32' else 'XDL'}_{passes}"]
