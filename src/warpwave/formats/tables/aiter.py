"""Results in the columns of aiter's tuned GEMM table."""

from collections.abc import Sequence

from warpwave.core import Problem
from warpwave.formats.tables.native import csv_text
from warpwave.ops import LINEAR
from warpwave.ops.gemm.linear.problem import LinearProblem
from warpwave.results.result import Result

_COLUMNS = (
    *("gfx", "cu_num", "M", "N", "K", "bias", "dtype", "outdtype", "scaleAB", "bpreshuffle"),
    *("libtype", "solidx", "splitK", "us", "kernelName", "err_ratio", "tflops", "bw"),
)


def fits_aiter(problem: Problem) -> bool:
    """Its columns have no place for another operation, an epilogue beyond a bias, or a layout."""
    return (
        isinstance(problem, LinearProblem)
        and problem.is_plain
        and problem.x_layout == problem.weight_layout == "rows"
    )


def aiter_text(results: Sequence[Result]) -> str:
    """Of results whose problems all pass `fits_aiter`."""
    return csv_text(_COLUMNS, map(_cells, results))


def _cells(result: Result) -> dict[str, object]:
    problem, us = result.problem, result.own_us
    assert isinstance(problem, LinearProblem)
    _api, arch, *_name, cus = result.device.split("/")
    return {
        "gfx": arch,
        "cu_num": cus,
        **{name: getattr(problem, name) for name in ("M", "N", "K", "bias")},
        "dtype": f"torch.{problem.dtype}",
        "outdtype": f"torch.{problem.out_dtype}",
        "scaleAB": False,
        "bpreshuffle": False,
        "libtype": "warpwave",
        # The kernel's name holds its whole configuration, split-K included.
        "solidx": 0,
        "splitK": 0,
        "us": round(us, 4),
        "kernelName": result.variant,
        # The share of elements out of tolerance. A winner has none, or it would not be stored.
        "err_ratio": 0.0,
        "tflops": float(f"{LINEAR.flops(problem) / us / 1e6:.4g}"),
        "bw": float(f"{LINEAR.bytes_moved(problem) / us / 1e3:.6g}"),
    }
