"""How a cell, a kernel or a file spells a quantisation, such as `fp8`, `w4a16` or `a8w8`."""

import functools
import re
from dataclasses import dataclass

from warpwave.formats.shapes.dtypes import known_type

BLOCKS = "blocks"  # as DeepSeek has them: 1×128 for x, and 128×128 for the weight

_FORMATS = {
    **dict.fromkeys(("fp8", "f8", "e4m3", "e4m3fn", "float8_e4m3fn"), "fp8"),
    **dict.fromkeys(("e4m3fnuz", "float8_e4m3fnuz"), "fp8"),  # gfx942's, which is as fast
    **dict.fromkeys(("int8", "i8"), "int8"),
    **dict.fromkeys(("int4", "uint4"), "int4"),
    "mxfp4": "mxfp4",
}
_BITS = re.compile(r"(?<![a-z0-9])(?:a(\d{1,2})w(\d{1,2})|w(\d{1,2})a(\d{1,2}))(?![0-9])")
_FORMAT_IN_NAME = re.compile(r"(?<![a-z])(mxfp4|fp8|u?int4|int8|(?:f8|i8)(?=gemm|_))(?![0-9])")
_LACKING_IN_NAME = re.compile(r"(?<![a-z])(nvfp4|nf4|fp4|bf8|e5m2|mxfp8(?!_128))")
_SCALES = {
    **dict.fromkeys(("tensor", "tensorwise", "pertensor"), "tensor"),
    **dict.fromkeys(("row", "rowwise", "perrow", "token", "pertoken"), "row"),
    **dict.fromkeys(("channel", "channelwise", "perchannel"), "row"),
    **dict.fromkeys(("block", "blockwise", "blockscale", "perblock", "per1x128"), BLOCKS),
}
_SCALES_IN_NAME = {
    re.compile(r"rowwise|per_?token"): "row",
    re.compile(r"tensorwise|per_?tensor"): "tensor",
    re.compile(r"block_?(scale|wise)|fp8_block|a8w8_bs_|mxfp8_128"): BLOCKS,
}


@dataclass(frozen=True)
class Spelling:
    """What it leaves open is None."""

    format: str | None = None
    x_bits: int | None = None
    weight_bits: int | None = None
    scales: str | None = None  # `BLOCKS`, or the weight's block

    def __or__(self, other: "Spelling") -> "Spelling":
        """With its gaps filled from the other, as far as that has the same width."""
        if self.bits and other.bits and self.bits != other.bits:
            return self
        return Spelling(
            self.format or other.format,
            self.x_bits or other.x_bits,
            self.weight_bits or other.weight_bits,
            self.scales or other.scales,
        )

    @property
    def bits(self) -> int | None:
        """Of the weight."""
        return self.weight_bits or (int(self.format[-1]) if self.format else None)


@functools.lru_cache(maxsize=256)
def in_cell(text: str) -> Spelling | None:
    """None unless it names a quantisation, and we understand every word of it."""
    if format := _FORMATS.get(known_type(text) or text.lower()):
        return Spelling(format)
    found = Spelling()
    for word in re.split(r"[\s_-]+", text.lower()):
        group = re.fullmatch(r"g(\d{1,9})", word)
        scales = f"1x{int(group[1])}" if group else _SCALES.get(word)
        more = _bits(word) if _BITS.fullmatch(word) else Spelling(_FORMATS.get(word), scales=scales)
        if found | more == found or found | more != more | found:  # unknown, or at odds
            return None
        found |= more
    return found if found.bits and found.bits < 16 else None


def in_name(name: str) -> Spelling | None:
    """Of a file or a kernel, where other words may stand around it, even another format."""
    name = name.lower()
    scales = next((kind for words, kind in _SCALES_IN_NAME.items() if words.search(name)), None)
    found = _bits(name) | Spelling(scales=scales)
    if _LACKING_IN_NAME.search(name) and not (found.x_bits == 4 or "a8w8" in name):
        return None
    for word in _FORMAT_IN_NAME.findall(name):
        found |= Spelling(_FORMATS[word])
    if scales == BLOCKS:
        found |= Spelling(weight_bits=8)
    return found if found.bits and found.bits < 16 else None


def scales_in_cell(text: str) -> str | None:
    """Such as `per_tensor`, aiter's `QuantType.per_Token` or `[128, 128]`."""
    text = text.lower().removeprefix("quanttype.")
    if sizes := re.fullmatch(r"[(\[]?([1-9]\d{0,8}) *[x×,] *([1-9]\d{0,8})[)\]]?", text):
        return f"{sizes[1]}x{sizes[2]}"
    return _SCALES.get(re.sub(r"[\s_-]", "", text))


def _bits(text: str) -> Spelling:
    match = _BITS.search(text)
    if not match:
        return Spelling()
    return Spelling(None, int(match[1] or match[4]), int(match[2] or match[3]))
