"""The gradients of `gemm` and `matmul`."""

import math
from collections.abc import Sequence, Set
from typing import Any, NamedTuple

from warpwave.gradients.base import Arguments, Framework, Gradient, Gradients


class _Operand(NamedTuple):
    """A batch of matrices as it is stored, and what a GEMM does to it as it reads it."""

    array: Any
    is_transposed: bool = False
    is_conjugate: bool = False

    def toggled(self, transposes: bool, conjugates: bool) -> "_Operand":
        return _Operand(self.array, self.is_transposed ^ transposes, self.is_conjugate ^ conjugates)


class Gemm(Gradient):
    factors = ("a", "b")
    addends: tuple[str, ...] = ("c",)

    def linear_in(self, factor: str, call: Arguments) -> Arguments:
        return call | {"c": None, "beta": 0}

    def backward(self, fw: Framework, call: Arguments, grad: Any, needed: Set[str]) -> Gradients:
        grads = {name: _factor_gradient(fw, call, grad, name) for name in "ab" if name in needed}
        if "c" in needed and call["beta"]:
            beta, wide = _conjugate(call["beta"], fw.conjugates), fw.accumulator_type(grad.dtype)
            grads["c"] = fw.sum_to(grad if beta == 1 else fw.cast(grad, wide) * beta, call["c"])
        elif "c" in needed:  # it was not read
            grads["c"] = fw.zeros(call["c"], grad)
        return grads


class Matmul(Gemm):
    addends = ()

    def linear_in(self, factor: str, call: Arguments) -> Arguments:
        return call

    def backward(self, fw: Framework, call: Arguments, grad: Any, needed: Set[str]) -> Gradients:
        plain = {"alpha": 1, "trans_a": "N", "trans_b": "N"}
        return super().backward(fw, call | plain, grad, needed)


def _factor_gradient(fw: Framework, call: Arguments, grad: Any, name: str) -> Any:
    """One GEMM, whose K includes the batch axes along which the factor was broadcast."""
    factor, other_name, is_left = call[name], "b" if name == "a" else "a", name == "a"
    if len(call["b"].shape) == 1:
        grad = grad[..., None]
    if len(call["a"].shape) == 1:
        grad = grad[..., None, :]
    other = call[other_name]
    if len(other.shape) == 1:
        other = other[:, None] if is_left else other[None]
    adjoint = _Operand(other, *_flags(call, other_name)).toggled(True, fw.conjugates)
    pair = [_Operand(grad), adjoint] if is_left else [adjoint, _Operand(grad)]
    # That pair gives the gradient of op(factor). Applying op to it gives the factor's own.
    transposes, conjugates = _flags(call, name)
    left, right = (one.toggled(transposes, conjugates) for one in pair[:: -1 if transposes else 1])
    rank = len(grad.shape) - 2
    items = _with_rank(factor.shape[:-2], rank)
    if summed := [axis for axis in range(rank) if items[axis] == 1 != grad.shape[axis]]:
        left = _folded(fw, left, summed, rank, k_is_last=not left.is_transposed)
        right = _folded(fw, right, summed, rank, k_is_last=right.is_transposed)
    (a, trans_a), (b, trans_b) = _for_blas(left), _for_blas(right)
    alpha = _conjugate(call["alpha"], fw.conjugates ^ conjugates)
    product = fw.run("gemm", a=a, b=b, alpha=alpha, trans_a=trans_a, trans_b=trans_b)
    return product.reshape(factor.shape)


def _flags(call: Arguments, name: str) -> tuple[bool, bool]:
    """Whether the call transposes this factor, which it cannot for a vector, and conjugates it."""
    letter = call[f"trans_{name}"]
    return letter != "N" and len(call[name].shape) > 1, letter == "C"


def _folded(
    fw: Framework, operand: _Operand, summed: list[int], rank: int, k_is_last: bool
) -> _Operand:
    """With the `summed` ones of `rank` batch axes merged into K."""
    array = operand.array.reshape(_with_rank(operand.array.shape, rank + 2))
    end = rank + k_is_last  # where K is
    start = end - len(summed)
    order = [axis for axis in range(rank + 2) if axis not in summed]
    array = fw.permuted(array, order[:start] + summed + order[start:])
    shape = array.shape
    merged = (*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :])
    return operand._replace(array=array.reshape(merged))


def _for_blas(operand: _Operand) -> tuple[Any, str]:
    """BLAS has no letter for a conjugate that is not transposed. A real array is its own."""
    array, is_transposed, is_conjugate = operand
    if is_transposed:
        return array, "C" if is_conjugate else "T"
    return array.conj() if is_conjugate else array, "N"


def _with_rank(shape: Sequence[int], rank: int) -> tuple[int, ...]:
    return (1,) * (rank - len(shape)) + tuple(shape)


def _conjugate(number: Any, conjugates: bool) -> Any:
    return number.conjugate() if conjugates and isinstance(number, complex) else number
