"""Results in the columns of aiter's tuned GEMM tables."""

from collections.abc import Sequence
from dataclasses import replace

from warpwave.core import Problem
from warpwave.formats.shapes.quantized import as_called
from warpwave.formats.tables.native import csv_text
from warpwave.ops import get_op
from warpwave.ops.gemm.linear.problem import LinearProblem
from warpwave.ops.gemm.quantized.problem import QuantizedLinearProblem
from warpwave.results.result import Result

_DENSE, _ROWWISE, _BLOCKSCALE = "bf16", "a8w8_rowwise", "a8w8_blockscale"
_SIZES = ("gfx", "cu_num", "M", "N", "K")
_KERNEL = ("libtype", "kernelId", "splitK", "us", "kernelName", "tflops", "bw", "errRatio")
_COLUMNS = {
    _DENSE: (
        *(*_SIZES, "bias", "dtype", "outdtype", "scaleAB", "bpreshuffle"),
        *("libtype", "solidx", "splitK", "us", "kernelName", "err_ratio", "tflops", "bw"),
    ),
    _ROWWISE: (*_SIZES, "q_dtype_w", *_KERNEL),
    _BLOCKSCALE: (*_SIZES, *_KERNEL),
}


def fitting_aiter(results: Sequence[Result]) -> list[Result]:
    """Those of one table: the dense one if any result fits it, or else that of the first."""
    tables = [_table_of(result.problem) for result in results]
    chosen = _DENSE if _DENSE in tables else next(filter(None, tables), _DENSE)
    return [result for result, table in zip(results, tables, strict=True) if table == chosen]


def aiter_text(results: Sequence[Result]) -> str:
    """Of what `fitting_aiter` gives."""
    table = next((_table_of(result.problem) for result in results), None) or _DENSE
    return csv_text(_COLUMNS[table], (_cells(result, table) for result in results))


def _table_of(problem: Problem) -> str | None:
    """None has a place for another operation, an epilogue beyond a dense bias, or a layout."""
    if isinstance(problem, QuantizedLinearProblem):
        plain = QuantizedLinearProblem(problem.M, problem.N, problem.K, x_format="fp8")
        tables = {
            as_called(replace(plain, weight_block="128x128", x_block="1x128")): _BLOCKSCALE,
            replace(plain, weight_format="int8", x_format="int8"): _ROWWISE,
            plain: _ROWWISE,
        }
        return tables.get(problem)
    is_plain = isinstance(problem, LinearProblem) and problem.is_plain
    layouts = {problem.fields().get(name) for name in ("x_layout", "weight_layout")}
    return _DENSE if is_plain and layouts == {"rows"} else None


def _cells(result: Result, table: str) -> dict[str, object]:
    problem, us, op = result.problem, result.own_us, get_op(result.problem.op)
    assert isinstance(problem, LinearProblem)
    _api, arch, *_name, cus = result.device.split("/")
    return {
        "gfx": arch,
        "cu_num": cus,
        **{name: getattr(problem, name) for name in ("M", "N", "K", "bias")},
        "dtype": f"torch.{problem.dtype}",
        "outdtype": f"torch.{problem.out_dtype}",
        "q_dtype_w": f"torch.{problem.gemm.b.dtype}",
        "scaleAB": False,
        "bpreshuffle": False,
        "libtype": "warpwave",
        # The kernel's name holds its whole configuration, split-K included.
        **dict.fromkeys(("solidx", "kernelId", "splitK"), 0),
        "us": round(us, 4),
        # As in aiter's own, only this tells a quantised table's scales.
        "kernelName": result.variant if table == _DENSE else f"{table}_{result.variant}",
        # The share of elements out of tolerance. A winner has none, or it would not be stored.
        **dict.fromkeys(("err_ratio", "errRatio"), 0.0),
        "tflops": float(f"{op.flops(problem) / us / 1e6:.4g}"),
        "bw": float(f"{op.bytes_moved(problem) / us / 1e3:.6g}"),
    }
