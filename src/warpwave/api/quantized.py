"""A quantised array: its values and scales, which lie in any one library's arrays."""

from collections.abc import Callable
from typing import Any, Self

from warpwave.api import packings
from warpwave.api.packings import tensor_of
from warpwave.api.pytrees import PARTS, register_with_jax
from warpwave.ops.quantization.operand import described
from warpwave.ops.quantization.scheme import BYTE_FORMAT_OF, FORMATS, block_sizes


class Quantized:
    """An array whose elements are `(values - zero_point) * scale`, with a scale for each block.

    The constructor wraps fp8 (e4m3fn) or int8 values without a copy. `block=(rows, columns)` is the
    patch of the last two axes that shares a scale, by default a whole row. A `scale` of one element
    covers the whole array.
    """

    dtype: str  # "fp8", "int8", "int4" or "mxfp4"
    shape: tuple[int, ...]  # whatever the packing
    block: tuple[int, int]
    values: Any
    scale: Any
    zero_point: Any  # uint8, like `scale`; only int4 may have them, and without them they are 8
    order: Any  # int32; if there is one, stored column j is the array's column `order[j]`

    def __init__(self, values: Any, scale: Any, block: tuple[int, int] | None = None) -> None:
        given, grid = tensor_of(values, "values"), tensor_of(scale, "scale")
        if given.dtype not in BYTE_FORMAT_OF:
            raise TypeError(
                f"values has dtype {given.dtype}: expected {' or '.join(BYTE_FORMAT_OF)}"
            )
        rows, columns = (max(size, 1) for size in (1, 1, *given.shape)[-2:])
        sizes = (1, columns) if block is None else block_sizes("block", block)
        if grid.size == 1 and (rows > sizes[0] or columns > sizes[1]):
            sizes = rows, columns
        elif sizes[0] == 1 and sizes[1] >= columns and grid.shape == given.shape[:-1] != ():
            scale = scale[..., None]
        self._hold(BYTE_FORMAT_OF[given.dtype], given.shape, sizes, values, scale, None, None)

    @classmethod
    def from_packed(
        cls,
        dtype: str,
        shape: tuple[int, ...],
        block: tuple[int, int],
        values: Any,
        scale: Any,
        zero_point: Any = None,
        order: Any = None,
    ) -> Self:
        """From the attributes of another, as after they have been saved. Nothing is copied."""
        if dtype not in FORMATS:
            raise ValueError(f"dtype={dtype!r}: expected one of {', '.join(FORMATS)}")
        made = cls.__new__(cls)
        made._hold(
            dtype, tuple(shape), block_sizes("block", block), values, scale, zero_point, order
        )
        return made

    @classmethod
    def from_gptq(
        cls,
        qweight: Any,
        qzeros: Any,
        scales: Any,
        g_idx: Any = None,
        version: int = 1,
        *,
        group_size: int | None = None,
    ) -> Self:
        """The (N, K) weight of a 4-bit GPTQ layer, repacked.

        Version 1, the checkpoint format "gptq", stores each zero point minus 1, and "gptq_v2" does
        not. `group_size` is needed only if there is no `g_idx` and the shapes leave it open.
        """
        return cls.from_packed(*packings.gptq(qweight, qzeros, scales, g_idx, version, group_size))

    @classmethod
    def from_awq(
        cls, qweight: Any, qzeros: Any, scales: Any, *, group_size: int | None = None
    ) -> Self:
        """The (N, K) weight of a 4-bit AWQ layer of the version "gemm", repacked."""
        return cls.from_packed(*packings.awq(qweight, qzeros, scales, group_size))

    @classmethod
    def from_compressed_tensors(
        cls,
        weight_packed: Any,
        weight_scale: Any,
        weight_zero_point: Any = None,
        *,
        weight_g_idx: Any = None,
        weight_shape: Any = None,
        group_size: int | None = None,
    ) -> Self:
        """The (N, K) weight of a 4-bit layer in the format "pack-quantized", repacked.

        Without `weight_shape`, K is eight times the packed width. Only that shape, or `group_size`,
        tells other bit widths from 4.
        """
        arrays = weight_packed, weight_scale, weight_zero_point, weight_g_idx, weight_shape
        return cls.from_packed(*packings.compressed_tensors(*arrays, group_size))

    @classmethod
    def from_mxfp4(cls, blocks: Any, scales: Any) -> Self:
        """From uint8 blocks (..., N, K/32, 16) and their exponents (..., N, K/32), repacked."""
        return cls.from_packed(*packings.mxfp4(blocks, scales))

    def map(self, change: Callable[[Any], Any]) -> Self:
        """With `change` applied to each of its arrays, as in `q.map(torch.Tensor.cuda)`."""
        arrays = (getattr(self, part) for part in PARTS)
        changed = (None if array is None else change(array) for array in arrays)
        return self.from_packed(self.dtype, self.shape, self.block, *changed)

    def __repr__(self) -> str:
        return f"Quantized({self.dtype}, shape={self.shape}, block={self.block})"

    def _hold(
        self, dtype: str, shape: tuple[int, ...], block: tuple[int, int], *arrays: Any
    ) -> None:
        named = zip(PARTS, arrays, strict=True)
        tensors = {
            "the array" + f"_{part}" * (part != "values"): tensor_of(array, part)
            for part, array in named
            if array is not None or part in PARTS[:2]
        }
        if not shape or tensors["the array"].shape[:-1] != shape[:-1]:
            raise ValueError(
                f"values has shape {tensors['the array'].shape}: expected (..., K) for {shape}"
            )
        described(tensors, "the array", dtype, block, shape[-1])
        self.dtype, self.shape, self.block = dtype, shape, block
        self.values, self.scale, self.zero_point, self.order = arrays


register_with_jax(Quantized)
