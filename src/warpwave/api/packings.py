"""The 4-bit packings of GPTQ, AWQ, compressed-tensors and MXFP4, turned into ours.

Each first becomes rows of int32 words that hold eight neighbours, the first in the lowest nibble.
All the work is on whole words, with the operators that NumPy, PyTorch and CuPy share, so it is done
where the arrays lie. JAX's and PyOpenCL's go through the host.
"""

import contextlib
import importlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warpwave.arrays import Library, library_of
from warpwave.core import Tensor, ceil_div
from warpwave.core.arguments import is_whole
from warpwave.core.dtypes import INTEGER_TYPES, dtype_name
from warpwave.ops.quantization.host import INT4_ZERO_POINT
from warpwave.ops.quantization.scheme import CHUNK, SCALE_TYPES

_WORD_TYPES = ("int32", "uint32")
_PER_WORD = 8
_LOW_NIBBLES, _ONE_IN_EACH_NIBBLE = 0x0F0F0F0F, 0x11111111
# The nibble that holds each of a word's eight elements.
_IN_ORDER, _AWQ_ORDER = range(_PER_WORD), (0, 4, 1, 5, 2, 6, 3, 7)


class Repacked(NamedTuple):
    """The arguments of `Quantized.from_packed`."""

    dtype: str
    shape: tuple[int, ...]
    block: tuple[int, int]
    values: Any
    scale: Any
    zero_point: Any = None
    order: Any = None


def gptq(
    qweight: Any, qzeros: Any, scales: Any, g_idx: Any, version: int, group_size: int | None
) -> Repacked:
    if not is_whole(version) or version not in (1, 2):
        raise ValueError(f"version={version!r}: expected 1 (format gptq) or 2 (gptq_v2)")
    words, rows = _shape(qweight, "qweight", _WORD_TYPES, "(K/8, N)", 2)
    groups = _check_grids(qzeros, scales, rows, "GPTQ")
    indices = _host_integers(g_idx, "g_idx")
    columns = words * _PER_WORD if indices is None else len(indices)
    if ceil_div(columns, _PER_WORD) != words:
        raise ValueError(
            f"g_idx has shape ({columns},): expected ({words * _PER_WORD},),"
            f" since qweight has shape {(words, rows)}"
        )
    size, order = _grouping(columns, groups, group_size, indices, "g_idx")
    with _workspace(qweight=qweight, qzeros=qzeros, scales=scales) as work:
        natural, zeros = work.words(qweight), work.words(qzeros)
        if version == 1:
            # GPTQModel subtracts from the whole word, so a zero point of 0 borrows from the next.
            # Only this addition undoes that. AutoGPTQ destroys the rest of such a word.
            zeros = zeros + _ONE_IN_EACH_NIBBLE
        if order is not None:
            natural = _reordered(work, natural, order)
        zeros = _nibbles(work, zeros, _IN_ORDER)[:, :rows].T
        return _int4(work, natural.T, columns, (1, size), work.taken(scales).T, zeros, order)


def awq(qweight: Any, qzeros: Any, scales: Any, group_size: int | None) -> Repacked:
    columns, words = _shape(qweight, "qweight", _WORD_TYPES, "(K, N/8), AWQ's gemm version", 2)
    rows = _shape(scales, "scales", SCALE_TYPES, "(groups, N)", 2)[1]
    _check_words("qweight", (columns, words), rows, "AWQ (its gemm version)")
    groups = _check_grids(qzeros, scales, rows, "AWQ")
    size, _ = _grouping(columns, groups, group_size)
    with _workspace(qweight=qweight, qzeros=qzeros, scales=scales) as work:
        # The nibbles of eight rows, transposed: one word for each nibble of a byte, and each byte.
        eights = work.padded(work.words(qweight), 0, _PER_WORD)
        pairs = [_paired(eights[row::8], eights[row + 1 :: 8]) for row in range(0, 8, 2)]
        halves = [work.words(_interleaved(work, half)).T for half in zip(*pairs, strict=True)]
        natural = work.xp.stack([halves[at % 2][at // 2 :: 4] for at in _AWQ_ORDER], 1)
        natural = natural.reshape(words * _PER_WORD, -1)[:rows]
        zeros = _nibbles(work, work.words(qzeros), _AWQ_ORDER)[:, :rows].T
        return _int4(work, natural, columns, (1, size), work.taken(scales).T, zeros, None)


def compressed_tensors(
    packed: Any, scale: Any, zero_point: Any, g_idx: Any, shape: Any, group_size: int | None
) -> Repacked:
    *items, rows, words = given = _shape(packed, "weight_packed", _WORD_TYPES, "(N, K/8)", 2, 3)
    indices, sizes = _host_integers(g_idx, "weight_g_idx"), _host_integers(shape, "weight_shape")
    columns = words * _PER_WORD if indices is None else len(indices)
    if sizes is not None:
        if sizes[:-1].tolist() != [*items, rows] or sizes[-1] < 1:
            raise ValueError(f"weight_shape is {sizes.tolist()}, but weight_packed is {given}")
        columns = int(sizes[-1])
    _check_words("weight_packed", given, columns, "compressed-tensors")
    if indices is not None and (indices == -1).all():  # as it is before calibration
        indices = None

    grid = _shape(scale, "weight_scale", SCALE_TYPES, "(N, groups)", 0, 3)
    is_single = not items and grid in ((), (1,), (1, 1))
    if not is_single and grid[:-1] != given[:-1]:
        raise ValueError(
            f"weight_scale has shape {grid}: expected ({', '.join(map(str, given[:-1]))}, groups),"
            " or one element. We lack int4 scales for blocks of several rows"
        )
    wanted = (1, 1) if is_single else grid
    size, order = _grouping(columns, wanted[-1], group_size, indices, "weight_g_idx")
    with _workspace(weight_packed=packed, weight_scale=scale, weight_zero_point=zero_point) as work:
        natural = work.words(packed)
        if order is not None:
            natural = _reordered(work, natural.reshape(-1, words).T, order).T.reshape(given)
        zeros = None if zero_point is None else _signed_zero_points(work, zero_point, grid, wanted)
        block = rows if is_single else 1, size
        return _int4(work, natural, columns, block, work.taken(scale).reshape(wanted), zeros, order)


def mxfp4(blocks: Any, scales: Any) -> Repacked:
    given = _shape(blocks, "blocks", ("uint8",), "(..., N, K/32, 16)", 3, 8)
    grid = _shape(scales, "scales", ("uint8", "float8_e8m0fnu"), "(..., N, K/32)", 2, 7)
    if given[-1] != CHUNK // 2:
        raise ValueError(f"blocks has shape {given}: expected (..., N, K/32, 16)")
    if grid != given[:-1]:
        raise ValueError(f"scales has shape {grid}: expected {given[:-1]}, one for each block")
    with _workspace(blocks=blocks, scales=scales) as work:
        values = _our_bytes(work, work.words(blocks).reshape(*grid[:-1], -1))
        exponents = work.taken(scales).view(work.xp.uint8)
        shape = (*grid[:-1], grid[-1] * CHUNK)
        return Repacked("mxfp4", shape, (1, CHUNK), work.given(values), work.given(exponents))


def tensor_of(array: Any, name: str) -> Tensor:
    """Its shape and type, wherever it lies."""
    _library(array, name)
    try:
        return Tensor.dense(tuple(array.shape), dtype_name(array.dtype))
    except ValueError:
        raise TypeError(f"{name} has dtype {array.dtype}: expected numbers") from None


def _library(array: Any, name: str) -> Library:
    if (library := library_of(type(array))) is None:
        raise TypeError(
            f"{name} is of type {type(array).__name__}:"
            " expected a NumPy, PyTorch, CuPy, PyOpenCL or JAX array"
        )
    return library


def _shape(
    array: Any, name: str, dtypes: Sequence[str], wanted: str, axes: int, most_axes: int = 0
) -> tuple[int, ...]:
    tensor = tensor_of(array, name)
    if tensor.dtype not in dtypes:
        raise TypeError(f"{name} has dtype {tensor.dtype}: expected {' or '.join(dtypes)}")
    if not axes <= len(tensor.shape) <= max(axes, most_axes) or not tensor.size:
        raise ValueError(f"{name} has shape {tensor.shape}: expected {wanted}")
    return tensor.shape


def _check_words(name: str, shape: tuple[int, ...], count: int, format: str) -> None:
    """Its last axis must pack so many elements."""
    if shape[-1] == ceil_div(count, _PER_WORD):
        return
    widths = [bits for bits in range(1, 9) if shape[-1] == ceil_div(count * bits, 32)]
    cause = f"has {widths[0]}-bit values" if len(widths) == 1 else "has the wrong size"
    raise ValueError(
        f"{name} {cause}: its shape is {shape}, where {count} values of 4 bits make"
        f" {ceil_div(count, _PER_WORD)} words. We read only 4-bit {format}"
    )


def _check_grids(qzeros: Any, scales: Any, rows: int, format: str) -> int:
    """Returns the number of groups."""
    grid = _shape(scales, "scales", SCALE_TYPES, "(groups, N)", 2)
    if grid[1] != rows:
        raise ValueError(f"scales has shape {grid}: expected (groups, {rows}) for {format}")
    zeros = _shape(qzeros, "qzeros", _WORD_TYPES, "(groups, N/8)", 2)
    if zeros[0] != grid[0]:
        raise ValueError(f"qzeros has shape {zeros}: expected {grid[0]} rows, as scales has")
    _check_words("qzeros", zeros, rows, format)
    return grid[0]


def _host_integers(array: Any, name: str) -> NDArray[np.int64] | None:
    if array is None:
        return None
    if isinstance(array, tuple | list):
        array = np.array(array)
    _shape(array, name, INTEGER_TYPES, "one axis", 1)
    return _library(array, name).to_host(array).astype(np.int64)


def _grouping(
    columns: int, groups: int, size: Any, indices: NDArray[np.int64] | None = None, name: str = ""
) -> tuple[int, NDArray[np.int32] | None]:
    """The size of a group, and the order that puts each group's columns side by side."""
    if size is not None:
        if not is_whole(size) or not (size > 0 or size == -1):
            raise ValueError(f"group_size={size!r}: expected a positive whole number, or -1")
        if (count := 1 if size == -1 else ceil_div(columns, size)) != groups:
            raise ValueError(
                f"group_size={size} makes {count} groups of K={columns},"
                f" but the scales have {groups}"
            )
        size = columns if groups == 1 else int(size)
    order = None
    if indices is not None:
        if len(indices) != columns:
            raise ValueError(f"{name} has shape {indices.shape}: expected ({columns},)")
        if indices.min() < 0 or indices.max() >= groups:
            raise ValueError(
                f"{name} runs from {indices.min()} to {indices.max()}:"
                f" expected 0 to {groups - 1}, for the scales' {groups} groups"
            )
        counts = np.bincount(indices, minlength=groups)
        size = size or int(counts[0])
        if (counts[:-1] != size).any() or not 0 < counts[-1] <= size:
            raise ValueError(
                f"{name} has unequal groups, of {counts.min()} to {counts.max()} columns:"
                f" all but a shorter last one must have {size or 'as many'}"
            )
        if (np.diff(indices) < 0).any():
            order = np.argsort(indices, kind="stable").astype(np.int32)
    size = size or _implied_group_size(columns, groups)
    if groups > 1 and size % CHUNK:
        raise ValueError(f"the group size is {size}: int4 needs a multiple of {CHUNK}, or -1")
    return size, order


def _implied_group_size(columns: int, groups: int) -> int:
    """The groups are equal, or their size is a power of two and the last is partial."""
    equal = ceil_div(columns, groups)
    power = 1 << (equal - 1).bit_length()
    is_equal, is_partial = equal * groups == columns, ceil_div(columns, power) == groups
    if groups == 1 or (is_equal and (equal == power or not is_partial)):
        return equal
    if not is_partial:
        raise ValueError(f"the scales have {groups} groups, which do not divide K={columns}")
    if is_equal and equal % 16 == 0:  # no library offers a size that is not
        raise ValueError(
            f"{groups} groups of K={columns} may have {equal} columns each, or {power} and a"
            " partial last one: give group_size"
        )
    return power


class _Workspace:
    """Brings the caller's arrays to a library `xp` that can work on them, and the results back."""

    def __init__(self, library: Library, like: Any) -> None:
        self.library, self.like = library, like
        self.is_in_place = library.name in ("torch", "cupy")
        self.xp: Any = importlib.import_module(library.name) if self.is_in_place else np

    def taken(self, array: Any) -> Any:
        if not self.is_in_place:
            values = self.library.to_host(array)
            return values if values.dtype.isnative else values.astype(values.dtype.name)
        return array.detach() if self.library.name == "torch" else array

    def constant(self, values: NDArray[Any]) -> Any:
        return self.library.from_host(self.like, values) if self.is_in_place else values

    def given(self, array: Any) -> Any:
        if self.is_in_place or self.library.name == "numpy":
            return self.dense(array)
        return self.library.from_host(self.like, self.dense(array))

    def dense(self, array: Any) -> Any:
        if self.library.name != "torch":
            return self.xp.ascontiguousarray(array)
        return array.contiguous().view(-1).view(array.shape)  # with a stride of 1 on a last 1 too

    def words(self, array: Any) -> Any:
        is_own = library_of(type(array)) is self.library
        return self.dense(self.taken(array) if is_own else array).view(self.xp.int32)

    def bytes(self, words: Any) -> Any:
        return self.dense(words).view(self.xp.uint8)

    def padded(self, words: Any, axis: int, multiple: int) -> Any:
        if not (missing := -words.shape[axis] % multiple):
            return words
        shape = list(words.shape)
        shape[axis] = missing
        return self.xp.concatenate([words, self.constant(np.zeros(shape, np.int32))], axis)


@contextlib.contextmanager
def _workspace(**arrays: Any) -> Iterator[_Workspace]:
    (first, like), *others = ((name, one) for name, one in arrays.items() if one is not None)
    library = _library(like, first)
    _check_one_place(first, like, dict(others))
    with like.device if library.name == "cupy" else contextlib.nullcontext():
        yield _Workspace(library, like)


def _check_one_place(first: str, like: Any, others: Mapping[str, Any]) -> None:
    def place(array: Any, name: str) -> str:
        device = getattr(array, "device", None)
        return f"a {_library(array, name).name} array" + f" on {device}" * (device is not None)

    for name, array in others.items():
        if place(array, name) != place(like, first):
            raise ValueError(f"{name} is {place(array, name)}, but {first} is {place(like, first)}")


def _paired(first: Any, second: Any) -> tuple[Any, Any]:
    """Words whose bytes join the low nibbles of both, and words that join their high nibbles."""
    changed = ((first >> 4) ^ second) & _LOW_NIBBLES
    return first ^ (changed << 4), second ^ changed


def _interleaved(work: _Workspace, four: Sequence[Any]) -> Any:
    """Along the last axis, the first byte of each of four arrays of words, then the second..."""
    stacked = work.xp.stack([work.bytes(words) for words in four], -1)
    return stacked.reshape(*stacked.shape[:-2], -1)


def _our_bytes(work: _Workspace, natural: Any) -> Any:
    """As `host.packed` has them: word t of a chunk takes byte t of each of its four words."""
    natural = work.padded(work.dense(natural), -1, CHUNK // _PER_WORD)
    low, high = _paired(natural[..., 0::4], natural[..., 1::4])
    next_low, next_high = _paired(natural[..., 2::4], natural[..., 3::4])
    return _interleaved(work, (low, next_low, high, next_high))


def _reordered(work: _Workspace, words: Any, order: NDArray[np.int32]) -> Any:
    """For words that pack their first axis, so that whole rows are gathered."""
    words = work.dense(words)
    result = work.xp.zeros_like(words)
    for nibble in range(min(_PER_WORD, len(order))):
        word, place = np.divmod(order[nibble::_PER_WORD], _PER_WORD)
        taken = words[work.constant(word)]
        taken >>= work.constant(4 * place[:, None])
        taken &= 15
        taken <<= 4 * nibble
        result[: len(word)] |= taken
    return result


def _nibbles(work: _Workspace, words: Any, places: Sequence[int]) -> Any:
    """uint8, eight for each word of the last axis."""
    four = work.bytes(words)
    nibbles = [(four[..., at // 2 :: 4] >> 4 * (at % 2)) & 15 for at in places]
    return work.xp.stack(nibbles, -1).reshape(*words.shape[:-1], -1)


def _signed_zero_points(
    work: _Workspace, array: Any, grid: tuple[int, ...], wanted: tuple[int, ...]
) -> Any:
    """compressed-tensors packs them along N, plus 8. A whole tensor's stays a signed int8."""
    given = _shape(array, "weight_zero_point", (*_WORD_TYPES, "int8"), "(N/8, groups)", 0, 3)
    is_packed, (*items, rows, groups) = dtype_name(array.dtype) != "int8", wanted
    expected = (*items, ceil_div(rows, _PER_WORD), groups) if is_packed else grid
    if given != expected:
        raise ValueError(f"weight_zero_point has shape {given}: expected {expected} for 4 bits")
    if is_packed:
        zeros = _nibbles(work, work.words(array).swapaxes(-1, -2), _IN_ORDER)
        return zeros[..., :rows].swapaxes(-1, -2)
    zeros = (work.taken(array).reshape(wanted) + INT4_ZERO_POINT).view(work.xp.uint8)
    if (zeros > 15).any():
        raise ValueError("weight_zero_point has values outside -8 to 7: we read only 4 bits")
    return zeros


def _int4(
    work: _Workspace,
    natural: Any,
    columns: int,
    block: tuple[int, int],
    scale: Any,
    zeros: Any,
    order: NDArray[np.int32] | None,
) -> Repacked:
    is_symmetric = zeros is None or bool((zeros == INT4_ZERO_POINT).all())
    return Repacked(
        "int4",
        (*natural.shape[:-1], columns),
        block,
        work.given(_our_bytes(work, natural)),
        work.given(scale),
        None if is_symmetric else work.given(zeros),
        None if order is None else work.given(work.constant(order)),
    )
