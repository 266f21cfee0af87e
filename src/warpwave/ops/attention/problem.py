"""The problems of decode attention, and how a call's arguments become one."""

from dataclasses import dataclass
from typing import Any, ClassVar

from warpwave.core import FieldError, Problem, Tensor, Tensors
from warpwave.core.dtypes import INTEGER_TYPES, dtype_name, itemsize
from warpwave.core.problem import MAX_SIZE, field, parse_choice, parse_flag, parse_size
from warpwave.core.tensor import FULL_ALIGNMENT, require_dtype_in, require_dtype_of

TYPES = ("bfloat16", "float16", "float32")
MAX_HEAD_SIZE = 1024


@dataclass(frozen=True)
class AttentionProblem(Problem):
    """The caches have room for `positions`. How many they hold is known only on the device."""

    op: ClassVar[str] = "decode_attention"
    appends: ClassVar[bool] = False

    sequences: int = field(parse_size)
    heads: int = field(parse_size)
    kv_heads: int = field(parse_size)
    positions: int = field(parse_size)
    head_size: int = field(parse_size)
    dtype: str = field(dtype_name, "bfloat16")
    # Whether each head of the caches is contiguous, and is made of aligned vectors of 16 bytes.
    aligned: bool = field(parse_flag, True)
    length_dtype: str = field(parse_choice(*INTEGER_TYPES), "int32")
    start_dtype: str | None = field(parse_choice(None, *INTEGER_TYPES), None)

    def __post_init__(self) -> None:
        if self.heads and (not self.kv_heads or self.heads % self.kv_heads):
            raise FieldError("heads", self.heads, f"expected a multiple of {self.kv_heads}")
        if self.head_size * itemsize(self.dtype) % FULL_ALIGNMENT:
            object.__setattr__(self, "aligned", False)

    @property
    def group(self) -> int:
        """The query heads of one head of the caches."""
        return self.heads // max(self.kv_heads, 1)

    @property
    def cache_shape(self) -> tuple[int, ...]:
        return self.sequences, self.kv_heads, self.positions, self.head_size

    @property
    def cache_bytes(self) -> int:
        return 2 * Tensor.dense(self.cache_shape, self.dtype).size * itemsize(self.dtype)


@dataclass(frozen=True)
class FusedAttentionProblem(AttentionProblem):
    op: ClassVar[str] = "fused_decode_attention"
    appends: ClassVar[bool] = True

    qk_norm: bool = field(parse_flag, False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.head_size % 2:
            raise FieldError("head_size", self.head_size, "RoPE needs an even number")


def common_fields(tensors: Tensors, first: str, kv_rows: int) -> dict[str, Any]:
    """The array `first` has the query heads, and so many rows more for each head of the caches."""
    query, keys, values = tensors[first], tensors["keys"], tensors["values"]
    require_dtype_in(first, query, TYPES)
    require_dtype_of(first, tensors, "keys", "values")
    rows = "H + 2 Hkv" if kv_rows else "H"
    if len(query.shape) != 3:
        raise ValueError(f"{first} has shape {query.shape}: expected (B, {rows}, D)")
    sequences, _, head_size = query.shape
    if len(keys.shape) != 4 or (keys.shape[0], keys.shape[3]) != (sequences, head_size):
        raise ValueError(
            f"keys has shape {keys.shape}: expected ({sequences}, Hkv, T, {head_size})"
        )
    if values.shape != keys.shape:
        raise ValueError(f"values has shape {values.shape}: expected that of keys, {keys.shape}")
    _, kv_heads, positions, _ = keys.shape
    heads = query.shape[1] - kv_rows * kv_heads
    if heads < bool(kv_rows * kv_heads) or (heads and (not kv_heads or heads % kv_heads)):
        raise ValueError(
            f"{first} has shape {query.shape} and keys has shape {keys.shape}:"
            f" expected {rows} heads, where H is a multiple of Hkv = {kv_heads}"
        )
    if head_size > MAX_HEAD_SIZE:
        raise ValueError(f"{first} has heads of {head_size}: expected at most {MAX_HEAD_SIZE}")
    if max(positions, sequences * query.shape[1]) > MAX_SIZE:
        raise ValueError(f"keys has shape {keys.shape}: T and B×H may be at most {MAX_SIZE:,}")
    for name in filter(tensors.__contains__, ("lengths", "starts")):
        if (bound := tensors[name]).dtype not in INTEGER_TYPES:
            raise TypeError(f"{name} has dtype {bound.dtype}: expected integers")
        if bound.shape != (sequences,):
            raise ValueError(f"{name} has shape {bound.shape}: expected ({sequences},)")
    return {
        "sequences": sequences,
        "heads": heads,
        "kv_heads": kv_heads,
        "positions": positions,
        "head_size": head_size,
        "dtype": query.dtype,
        "aligned": _is_aligned(keys) and _is_aligned(values),
        "length_dtype": tensors["lengths"].dtype,
        "start_dtype": tensors["starts"].dtype if "starts" in tensors else None,
    }


def _is_aligned(cache: Tensor) -> bool:
    *outer, _ = (step * (n > 1) for n, step in zip(cache.shape, cache.byte_strides, strict=True))
    starts = (cache.misalignment, *outer)
    return cache.strides[-1] == 1 and not any(start % FULL_ALIGNMENT for start in starts)
