"""A GEMM as a file describes it, and the problem of `linear` or `gemm` that it poses."""

from dataclasses import dataclass, replace

from warpwave.core import Problem, Tensor
from warpwave.formats.shapes.row import InputTime, ShapeRow
from warpwave.ops.gemm.layouts import layout_of
from warpwave.ops.gemm.linear.problem import LinearProblem
from warpwave.ops.gemm.matmul.problem import GemmProblem

_UNALIGNED_REMARK = (
    "A problem of gemm has no leading dimensions, so rows with unaligned ones are tuned on dense"
    " operands, and their times are left out."
)


@dataclass(frozen=True)
class Operand:
    layout: str  # as `linear` names it
    is_conjugate: bool = False

    @classmethod
    def stored(cls, rows: int, k: int, by_rows: bool, pitch: int, is_conjugate: bool) -> "Operand":
        """What a call on this matrix is described as, so that the call finds the tuned row."""
        step = max(pitch, k if by_rows else rows)
        strides = (step, 1) if by_rows else (1, step)
        return cls(layout_of(Tensor((rows, k), strides, "float32", 0)), is_conjugate)


@dataclass(frozen=True)
class Gemm:
    """All that `linear` and `gemm` can do between them. `x` is M×K and `weight` is N×K."""

    M: int
    N: int
    K: int
    x: Operand
    weight: Operand
    dtype: str
    out_dtype: str
    batch: int = 1
    epilogue: str = "plain"
    bias: bool = False
    activation: str | None = None
    gated: bool = False
    residual: bool = False
    rms_norm: bool = False
    wide_x: bool = False

    def row(self, op: str, is_named: bool = False, times: tuple[InputTime, ...] = ()) -> ShapeRow:
        """A problem of `op`. If the row does not name that, of the other where only that fits."""
        lacking = {"linear": self.beyond_linear(), "gemm": self._beyond_gemm()}
        other = "gemm" if op == "linear" else "linear"
        if lacking[op] and not is_named and not lacking[other]:
            op = other
        row = ShapeRow(self.problem(op), None, times)
        if lacking[op]:
            wanted = [op] if is_named else [op, other]
            reasons = (f"{name} does not take {', '.join(lacking[name])}" for name in wanted)
            return replace(row, refusal=", and ".join(reasons))
        if op == "gemm" and self.is_unaligned:
            return replace(row, input_times=(), remarks=(_UNALIGNED_REMARK,))
        return row

    @property
    def is_unaligned(self) -> bool:
        return "unaligned" in (self.x.layout, self.weight.layout)

    def beyond_linear(self) -> list[str]:
        features = {
            f"a batch of {self.batch}": self.batch > 1,
            self.epilogue: self.epilogue != "plain",
            self.dtype: self.dtype.startswith("complex"),
        }
        return [name for name, is_used in features.items() if is_used]

    def _beyond_gemm(self) -> list[str]:
        features = {
            "a bias": self.bias,
            f"the activation {self.activation}": self.activation is not None,
            "a gate": self.gated,
            "a residual": self.residual,
            "an RMSNorm": self.rms_norm,
            f"a result of another type ({self.out_dtype})": self.out_dtype != self.dtype,
            "a strided layout": "strided" in (self.x.layout, self.weight.layout),
        }
        return [name for name, is_used in features.items() if is_used]

    def problem(self, op: str) -> Problem:
        sizes, x, weight = (self.M, self.N, self.K), self.x, self.weight
        if op == "linear":
            types, epilogue = (self.dtype, self.out_dtype), (self.bias, self.activation)
            layouts = x.layout, weight.layout
            fused = self.gated, self.residual, self.rms_norm, self.wide_x and self.rms_norm
            return LinearProblem(*sizes, *types, *epilogue, *layouts, *fused)
        # gemm's second operand is K×N, the transpose of the weight.
        trans_a = ("TC" if x.layout == "columns" else "NR")[x.is_conjugate]
        trans_b = ("NR" if weight.layout == "columns" else "TC")[weight.is_conjugate]
        return GemmProblem(*sizes, self.dtype, trans_a, trans_b, self.batch, self.epilogue)


def column_major(
    sizes: tuple[int, int, int], letters: str, leading: tuple[int, int], dtype: str, out_dtype: str
) -> Gemm:
    """From BLAS's m, n, k, transA and transB, lda and ldb.

    Its column-major result is our transposed one: its A is our weight, and its m is our N.
    """
    (n, m, k), (trans_a, trans_b), (lda, ldb) = sizes, list(letters.upper()), leading
    x = Operand.stored(m, k, trans_b == "N", ldb, trans_b == "C")
    weight = Operand.stored(n, k, trans_a != "N", lda, trans_a == "C")
    return Gemm(m, n, k, x, weight, dtype, out_dtype)
