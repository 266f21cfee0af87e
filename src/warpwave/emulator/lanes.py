"""Which lane each lane reads, under DPP and `ds_swizzle`."""

from collections.abc import Callable, Iterable

from warpwave.emulator.statement import Statement
from warpwave.emulator.steps import Operand, Step, Unsupported

DISABLED, _NO_SOURCE = 254, 255  # as in cross_lane.h
_LANES = range(64)


def _in_row(lane: int, position: int) -> int:
    return lane // 16 * 16 + position if 0 <= position < 16 else -1


# From a lane and the modifier's number.
_PATTERNS: dict[str, Callable[[int, int], int]] = {
    "row_shl": lambda lane, n: _in_row(lane, lane % 16 + n),
    "row_shr": lambda lane, n: _in_row(lane, lane % 16 - n),
    "row_ror": lambda lane, n: _in_row(lane, (lane - n) % 16),
    "row_share": _in_row,
    "row_newbcast": _in_row,
    "row_xmask": lambda lane, n: lane ^ n,
    "row_mirror": lambda lane, n: lane ^ 15,
    "row_half_mirror": lambda lane, n: lane ^ 7,
    "row_bcast": lambda lane, n: lane // (n + 1) * (n + 1) - 1,
    "wave_shl": lambda lane, n: lane + 1,
    "wave_shr": lambda lane, n: lane - 1,
    "wave_rol": lambda lane, n: (lane + 1) % 64,
    "wave_ror": lambda lane, n: (lane - 1) % 64,
}


def gather(
    result: Operand, source: Operand, lanes: Iterable[int], zeroes: bool, fetches_inactive: bool
) -> Step:
    table = bytes(lane if lane in _LANES or lane == DISABLED else _NO_SOURCE for lane in lanes)
    return Step("gather", [result], [source], [zeroes, fetches_inactive], lanes=table)


def dpp(s: Statement, result: Operand, source: Operand) -> Step | None:
    if "dpp8" in s.modifiers or "quad_perm" in s.modifiers:
        is_eight = "dpp8" in s.modifiers
        picks = s.numbers("dpp8" if is_eight else "quad_perm", 0)
        lanes = [lane - lane % len(picks) + picks[lane % len(picks)] for lane in _LANES]
    elif name := next((name for name in _PATTERNS if name in s.modifiers), None):
        is_eight, number = False, int(s.modifiers.pop(name) or 0)
        lanes = [_PATTERNS[name](lane, number) for lane in _LANES]
    else:
        return None
    rows, banks = s.number("row_mask", 15), s.number("bank_mask", 15)
    kept = (lanes[n] if rows >> n // 16 & banks >> n // 4 % 4 & 1 else DISABLED for n in _LANES)
    return gather(result, source, kept, s.has("bound_ctrl") or is_eight, s.has("fi"))


def swizzled(pattern: int) -> list[int]:
    if pattern >= 0xC000:  # the modes for FFTs and for rotations
        raise Unsupported
    if pattern & 0x8000:
        return [lane & ~3 | pattern >> lane % 4 * 2 & 3 for lane in _LANES]
    keep, force, flip = (pattern >> shift & 31 for shift in (0, 5, 10))
    return [lane & 32 | (lane & keep | force) ^ flip for lane in _LANES]
