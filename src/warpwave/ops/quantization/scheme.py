"""How an array is quantised, and the shapes of the arrays that hold it."""

from dataclasses import dataclass
from typing import Any

from warpwave.core import FieldError, Tensor, ceil_div, kinds
from warpwave.core.arguments import is_whole
from warpwave.core.problem import MAX_SIZE, Pair, parse_pair

# The type of each format's array of values. quantized.h knows a format by its place here, from 1.
STORED_TYPES = {"fp8": "float8_e4m3fn", "int8": "int8", "int4": "uint8", "mxfp4": "uint8"}
FORMATS = tuple(STORED_TYPES)
BYTE_FORMATS = FORMATS[:2]
BYTE_FORMAT_OF = {STORED_TYPES[format]: format for format in BYTE_FORMATS}
SCALE_TYPES = ("float32", "bfloat16", "float16")
# A row of a 4-bit format is made of chunks of so many elements, as `host.packed` lays them out.
CHUNK = 32
# In a `Scheme`'s block, a size that spans its whole axis.
WHOLE = 0
DEFAULT_BLOCKS = {"fp8": "row", "int8": "row", "int4": "1x128", "mxfp4": "1x32"}
_BLOCK_NAMES = {"row": "1x0", "tensor": "0x0"}


@dataclass(frozen=True)
class Scheme:
    """An element is `(value - zero_point) * scale`. Without zero points, int4's are all 8."""

    format: str
    block: Pair  # the rows and columns that share one scale
    scale_dtype: str = "float32"  # mxfp4's is uint8, the biased exponent of a power of two
    has_zero_points: bool = False  # uint8, one for each scale
    is_reordered: bool = False  # if so, stored column j is the array's column `order[j]`

    @property
    def bits(self) -> int:
        return 8 if self.format in BYTE_FORMATS else 4

    @property
    def stored_dtype(self) -> str:
        return STORED_TYPES[self.format]

    @property
    def splits_chunks(self) -> bool:
        """Whether a scale changes within a 4-bit chunk, which no kernel allows."""
        return self.bits == 4 and self.block.x % CHUNK > 0

    def stored_columns(self, columns: int) -> int:
        return columns if self.bits == 8 else ceil_div(columns, CHUNK) * CHUNK // 2

    def scale_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        blocks = (0,) * (len(shape) - 2) + self.block[-len(shape) :]
        return tuple(
            size if axis < len(shape) - 2 else ceil_div(size, block) if block else 1
            for axis, (size, block) in enumerate(zip(shape, blocks, strict=True))
        )

    def tensors(self, name: str, shape: tuple[int, ...]) -> dict[str, Tensor]:
        """The dense arrays that hold an operand of that name."""
        values, scales = (*shape[:-1], self.stored_columns(shape[-1])), self.scale_shape(shape)
        parts = {
            name: Tensor.dense(values, self.stored_dtype),
            f"{name}_scale": Tensor.dense(scales, self.scale_dtype),
        }
        if self.has_zero_points:
            parts[f"{name}_zero_point"] = Tensor.dense(scales, "uint8")
        if self.is_reordered:
            parts[f"{name}_order"] = Tensor.dense(shape[-1:], "int32")
        return parts

    def macros(self, prefix: str) -> dict[str, int | str]:
        return {
            f"{prefix}FORMAT": FORMATS.index(self.format) + 1,
            f"{prefix}SCALE": "e8m0" if self.format == "mxfp4" else self.scale_dtype,
            f"{prefix}ZERO_POINTS": self.has_zero_points,
        }


def scale_type(format: str, dtype: str) -> str:
    """That of the scales which `quantize` gives an array of `dtype`."""
    if format == "mxfp4":
        return "uint8"
    return dtype if format == "int4" and dtype in SCALE_TYPES else "float32"


def check_zero_points(format: str | None, zero_points: bool) -> None:
    if zero_points and format != "int4":
        raise FieldError("zero_points", True, "only int4 has them")


def scale_types(format: str) -> tuple[str, ...]:
    """All that its scales may have."""
    return ("uint8",) if format == "mxfp4" else SCALE_TYPES


def block_sizes(name: str, value: Any) -> tuple[int, int]:
    """Validates a call's block."""
    is_pair = isinstance(value, tuple | list) and len(value) == 2 and all(map(is_whole, value))
    if not is_pair or not all(1 <= size <= MAX_SIZE for size in value):
        raise ValueError(f"{name}={value!r}: expected (rows, columns), two positive whole numbers")
    return int(value[0]), int(value[1])


BLOCK_KIND = kinds.Kind(block_sizes, ("int[2]",))


def block_within(block: tuple[int, int], shape: tuple[int, ...]) -> Pair:
    """As a `Scheme` has it. A block of one row stays that, even if there is no other row."""
    (rows, columns), (height, width) = block, (1, *shape)[-2:]
    return Pair(
        WHOLE if rows > 1 and rows >= height else rows, WHOLE if columns >= width else columns
    )


def block_name(block: Pair) -> str:
    """As a problem's field has it."""
    return next((name for name, sizes in _BLOCK_NAMES.items() if sizes == str(block)), str(block))


def named_block(name: str) -> Pair:
    return Pair.of(_BLOCK_NAMES.get(name, name))


def block_as_called(name: str, shape: tuple[int, ...]) -> str:
    """The name that this block has in the problem of a call on an array of that shape."""
    rows, columns = named_block(name)
    return block_name(block_within((rows or MAX_SIZE, columns or MAX_SIZE), shape))


def parse_block(value: object) -> str:
    text = str(value).strip().lower()
    if text not in _BLOCK_NAMES and not ("x" in text or "×" in text):
        raise ValueError("expected row, tensor, or rows and columns as in 1x128")
    return block_name(Pair.of(parse_pair(_BLOCK_NAMES.get(text, text))))
