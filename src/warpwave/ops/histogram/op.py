"""`histogram` as the registry sees it. Its kernels also read the second output, the edges."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warpwave.core import (
    EXACT,
    Arrays,
    Bound,
    Input,
    Options,
    PerCall,
    Reference,
    Signature,
    Target,
    Tensor,
    Tensors,
    Tolerance,
    UnsupportedError,
    Values,
    Variant,
    kinds,
)
from warpwave.core.dtypes import FLOAT_TYPES, ORDERED_TYPES, numpy_dtype
from warpwave.core.tensor import require_dtype_in
from warpwave.ops.common.streaming import ArrayBaseline, random_values
from warpwave.ops.common.streaming_op import StreamingOp, StreamingPolicy
from warpwave.ops.histogram.binning import Binning, bin_count, binning_for, measured
from warpwave.ops.histogram.problem import (
    MAX_BINS,
    HistogramProblem,
    as_numpy_sees,
    natural_edge_type,
)
from warpwave.ops.histogram.variants import Atomic, Replicated


class _ArrayHistogram(ArrayBaseline[HistogramProblem]):
    def run(self, problem: HistogramProblem, arrays: Mapping[str, Any]) -> None:
        x = arrays["x"].astype(as_numpy_sees(problem.dtype), copy=False)
        bins: tuple[Any, ...] = (arrays["edges"],)
        if arrays["step"] and problem.edge_dtype == natural_edge_type(problem.dtype):
            bins = problem.bins, (arrays["origin"], arrays["stop"])
        arrays["out"][...] = self.module.histogram(x, *bins)[0]


class _TorchHistogram(ArrayBaseline[HistogramProblem]):
    """`histc` rounds in its own way, so an element at an edge can land next door."""

    def run(self, problem: HistogramProblem, arrays: Mapping[str, Any]) -> None:
        x, out = arrays["x"], arrays["out"]
        if arrays["step"]:
            wide = x.to(getattr(self.module, problem.number))
            out.copy_(wide.histc(problem.bins, arrays["origin"], arrays["stop"]))
        else:  # only the CPU has a routine for listed edges
            out.copy_(x.cpu().double().histogram(arrays["edges"].cpu().double()).hist)


class Bins(NamedTuple):
    """What selects a kernel, of all that `bins` and `range` say."""

    edge_count: int
    edge_dtype: str
    spacing: str

    @classmethod
    def of(cls, binning: Binning) -> "Bins":
        return cls(len(binning.edges), binning.edges.dtype.name, binning.spacing)


def _results(tensors: Tensors, bins: Bins) -> tuple[Tensor, Tensor]:
    counts = Tensor.dense((max(bins.edge_count - 1, 0),), "int64")
    return counts, Tensor.dense((bins.edge_count,), bins.edge_dtype)


class _Reference(Reference[HistogramProblem]):
    def sample_input(self, problem: HistogramProblem, name: str) -> NDArray[Any]:
        if name == "edges":
            return _sample_binning(problem).edges
        x = random_values(self.operands(problem)["x"])
        if problem.values == "equal":
            x[:] = x[0]
        return np.abs(x, out=x) if problem.dtype in FLOAT_TYPES else x

    def sample_numbers(self, problem: HistogramProblem) -> dict[str, complex]:
        return _sample_binning(problem).numbers

    def reference(
        self, problem: HistogramProblem, inputs: Mapping[str, NDArray[Any]]
    ) -> NDArray[Any]:
        x = inputs["x"].astype(as_numpy_sees(problem.dtype), copy=False)
        if x.itemsize > 1:
            return np.histogram(x, inputs["edges"])[0]
        # NumPy would sort the bytes, which takes far longer than counting them.
        pieces = np.array_split(x.view(np.uint8), x.size // 2**20 + 1)
        counts = sum(np.bincount(piece, minlength=256) for piece in pieces)
        values = np.arange(256, dtype=np.uint8).view(x.dtype)
        return np.histogram(values, inputs["edges"], weights=counts)[0]

    def tolerance(self, problem: HistogramProblem) -> Tolerance:
        return EXACT


class _Policy(StreamingPolicy[HistogramProblem]):
    families = (Replicated, Atomic)
    vendors = (_ArrayHistogram("numpy"), _ArrayHistogram("cupy"), _TorchHistogram("torch", False))

    def lookup_key(self, problem: HistogramProblem) -> str:
        octave = (problem.bins - 1).bit_length()
        return f"{problem.dtype} {problem.edge_dtype} {problem.spacing} {octave}"

    def distance(
        self, problem: HistogramProblem, other: HistogramProblem, target: Target
    ) -> float | None:
        is_comparable = problem.values == other.values
        return super().distance(problem, other, target) if is_comparable else None

    def ladder(
        self, problem: HistogramProblem, target: Target
    ) -> Sequence[tuple[str, Variant[HistogramProblem]]]:
        rungs = {
            "global atomics": Atomic(0, 0, 0),
            "privatised": Atomic(1, 0, 0),
            "coarsened": Atomic(1, 1, 0),
            "aggregated": Atomic(1, 1, 1),
        }
        return self.runnable(rungs, problem, target)


class Histogram(_Reference, _Policy, StreamingOp[HistogramProblem]):
    name = "histogram"
    signature = Signature(
        Input("x"),
        PerCall("bins", kinds.unchecked("int", "Tensor"), 10),
        PerCall("range", kinds.unchecked("Scalar[]"), None),
        outputs=("counts", "edges"),
        shape=_results,
    )
    extra_inputs = ("edges",)
    typical = HistogramProblem(2**26)

    def bind(self, arrays: Arrays, options: Options, values: Values) -> Bound:
        """Only describes a call. Its driver finds a missing range, and makes the array of edges."""
        (x,), bins, span = arrays, values["bins"], values["range"]
        dtype, count = type_of(x), bin_count(bins)
        if dtype is None or (count and span is None):
            return (x, None), Bins((count or 0) + 1, natural_edge_type(dtype or ""), "even"), {}
        binning = binning_for(dtype, bins, span)
        return (x, None), Bins.of(binning), binning.numbers

    def describe(self, tensors: Tensors, options: Bins) -> HistogramProblem:
        require_dtype_in("x", x := tensors["x"], self.dtypes)
        bins = max(options.edge_count - 1, 0)
        return HistogramProblem(x.size, bins, x.dtype, options.edge_dtype, options.spacing)

    def sizes(self, problem: HistogramProblem) -> tuple[int, ...]:
        return (problem.length,)

    def types(self, problem: HistogramProblem) -> dict[str, str]:
        named = {"dtype": problem.dtype, "edge_dtype": problem.edge_dtype}
        is_known = set(named.values()) <= set(ORDERED_TYPES)
        return named | ({"number": problem.number} if is_known else {})

    def require_supported(self, problem: HistogramProblem) -> None:
        super().require_supported(problem)
        if problem.bins > MAX_BINS:
            raise UnsupportedError(f"bins={problem.bins}: at most {MAX_BINS:,}")
        if problem.edge_dtype in ("bool", "bfloat16"):
            raise UnsupportedError(f"edge_dtype={problem.edge_dtype}: NumPy has no such edges")
        if problem.spacing == "even" and _sample_binning(problem).spacing != "even":
            raise UnsupportedError(
                f"edge_dtype={problem.edge_dtype} cannot space {problem.bins} bins evenly"
            )

    def operands(self, problem: HistogramProblem) -> dict[str, Tensor]:
        return {
            "x": Tensor.dense((problem.length,), problem.dtype),
            "edges": Tensor.dense((problem.bins + 1,), problem.edge_dtype),
            "out": Tensor.dense((problem.bins,), "int64"),
        }


def type_of(array: Any) -> str | None:
    """None unless it is an array of numbers that have an order."""
    dtype = getattr(array, "dtype", "")
    name = str(getattr(dtype, "name", dtype)).removeprefix("torch.")
    return name if name in ORDERED_TYPES else None


def _sample_binning(problem: HistogramProblem) -> Binning:
    """Over (0, 1) for floats, and over all values for integers."""
    ends = (0.0, 1.0)
    if "int" in problem.dtype:
        ends = float(np.iinfo(problem.dtype).min), float(np.iinfo(problem.dtype).max + 1)
    shares = np.linspace(0, 1, problem.bins + 1) ** 2
    edges = ends[0] + (ends[1] - ends[0]) * shares
    if problem.spacing == "even":
        edges = np.linspace(*ends, problem.bins + 1)
    if "int" in problem.edge_dtype:
        limits = np.iinfo(problem.edge_dtype)
        edges = edges.clip(limits.min, np.nextafter(limits.max, 0))
    return measured(problem.dtype, edges.astype(numpy_dtype(problem.edge_dtype)), ends)
