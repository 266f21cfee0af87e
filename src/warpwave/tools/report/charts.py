"""The charts of a report, as inline SVG. They take plain numbers, from any kind of run."""

import io
import itertools
import re
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from warpwave.core import Problem
from warpwave.core.hardware import Ceilings
from warpwave.ops import get_op
from warpwave.tools.report.rows import format_us

# From the Okabe-Ito palette, which colour-blind readers can tell apart.
_OURS, _BEHIND, _BASELINE, _INK = "#0072b2", "#d55e00", "#e69f00", "#444444"
_MAX_BARS = 24
_MAX_GROUPS = 24
# Beyond this many, the points become one embedded picture, and the page stays small.
_MAX_VECTOR_POINTS = 2000
_STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
}


@dataclass(frozen=True)
class Sample:
    problem: Problem
    own_us: float
    baseline_us: float | None = None


def speedup_chart(samples: Sequence[Sample], baseline: str) -> str:
    """A bar for each of a few problems, else a dot each. At least one has a baseline's time."""
    ratios = [(s.problem, s.baseline_us / s.own_us) for s in samples if s.baseline_us]
    label = f"speed-up over {baseline}"
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        if len(ratios) <= _MAX_BARS:
            axes = _axes(height=max(3.0, 1 + 0.32 * len(ratios)))
            _draw_bars(axes, ratios)
            axes.set_xlabel(label)
        else:
            axes = _axes()
            _draw_dots(axes, ratios)
            axes.set_ylabel(label)
        return _svg(axes)


def peak_rates(samples: Sequence[Sample], ceilings: Ceilings) -> dict[str, float]:
    """For the kinds of arithmetic that these problems do."""
    kinds = {get_op(sample.problem.op).arithmetic(sample.problem) for sample in samples}
    return {kind: rate for kind, rate in ceilings.flops_per_us.items() if rate and kind in kinds}


def roofline_chart(samples: Sequence[Sample], ceilings: Ceilings, baseline: str) -> str | None:
    """Rate against arithmetic intensity. None if no problem has any arithmetic."""
    work = [
        (op.flops(sample.problem), op.bytes_moved(sample.problem), sample)
        for sample in samples
        if (op := get_op(sample.problem.op)).flops(sample.problem)
    ]
    if not work:
        return None
    peaks = peak_rates(samples, ceilings)
    unit, per_us = ("TFLOP/s", 1e6) if max(peaks.values()) >= 1e6 else ("GFLOP/s", 1e3)
    ours = [(flops / moved, flops / s.own_us / per_us) for flops, moved, s in work]
    baselines = [
        (flops / moved, flops / s.baseline_us / per_us) for flops, moved, s in work if s.baseline_us
    ]
    ridges = {kind: peak / ceilings.bytes_per_us for kind, peak in peaks.items()}
    intensities = [*ridges.values(), *(intensity for intensity, _ in ours)]
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        axes = _axes()
        for (kind, ridge), style in zip(ridges.items(), itertools.cycle(("-", "--", ":"))):
            corners = np.array([min(intensities) / 2, ridge, max(intensities) * 2])
            roof = np.minimum(corners, ridge) * ceilings.bytes_per_us / per_us
            axes.loglog(corners, roof, style, color=_INK, linewidth=1.2, label=f"ceiling, {kind}")
        if baselines:
            _scatter(axes, baselines, color=_BASELINE, marker="x", label=baseline)
        _scatter(axes, ours, color=_OURS, label="our kernels")
        for axis in (axes.xaxis, axes.yaxis):
            low, high = axis.get_view_interval()
            axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 200 else (1,)))
            axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
            axis.set_minor_formatter(NullFormatter())
        axes.set(xlabel="arithmetic intensity (FLOP per byte)", ylabel=unit)
        axes.grid()
        axes.legend(loc="lower right")
        return _svg(axes)


def ladder_chart(
    rungs: Sequence[tuple[str, float]], baseline: tuple[str, float] | None, bound_us: float
) -> str:
    """A bar for the speed of each label and its microseconds, where the roofline is 100%."""
    bars = [*rungs, *([baseline] if baseline else [])]
    shares = [100 * bound_us / us for _, us in bars]
    colours = [_OURS] * len(rungs) + [_BASELINE] * bool(baseline)
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        axes = _axes(height=max(3.0, 1 + 0.36 * len(bars)))
        labels = [label for label, _ in bars]
        drawn = axes.barh(range(len(bars)), shares, 0.7, color=colours, tick_label=labels)
        plate = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
        axes.bar_label(drawn, [f"{format_us(us)} µs" for _, us in bars], padding=3, bbox=plate)
        axes.axvline(100, color=_INK, linewidth=1, linestyle="--", label="roofline bound")
        axes.set(xlim=(0, 1.25 * max(100, *shares)), ylim=(len(bars) - 0.4, -0.6))
        axes.set_xlabel("speed, in % of the roofline bound")
        axes.legend(loc="upper right")
        return _svg(axes)


def _axes(height: float = 3.9) -> Axes:
    return Figure(figsize=(6.4, height), layout="constrained").add_subplot()


def _draw_bars(axes: Axes, ratios: Sequence[tuple[Problem, float]]) -> None:
    values = [ratio for _, ratio in ratios]
    labels = [_short_label(problem) for problem, _ in ratios]
    bars = axes.barh(range(len(values)), values, 0.7, color=_colours(values), tick_label=labels)
    plate = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
    axes.bar_label(bars, fmt="%.2f×", padding=3, bbox=plate)
    axes.axvline(1, color=_INK, linewidth=1, linestyle="--")
    axes.set(xlim=(0, 1.15 * max(1, *values)), ylim=(len(values) - 0.4, -0.6))


def _short_label(problem: Problem) -> str:
    sizes = problem.size_names()
    pairs = (pair.partition("=") for pair in str(problem).split(","))
    others = [name if value == "True" else value for name, _, value in pairs if name not in sizes]
    return " ".join(["×".join(str(getattr(problem, name)) for name in sizes), *others[:3]])


def _draw_dots(axes: Axes, ratios: Sequence[tuple[Problem, float]]) -> None:
    first_sizes = {problem.leading_size[0] for problem, _ in ratios}
    sizes = [problem.leading_size[1] for problem, _ in ratios]
    values = [ratio for _, ratio in ratios]
    by_size = defaultdict(list)
    for size, value in zip(sizes, values, strict=True):
        by_size[size].append(value)
    # Many rows share a size. A little sideways scatter shows how many.
    spread = 2 ** np.random.default_rng(0).uniform(-0.12, 0.12, len(sizes))
    _scatter(axes, list(zip(sizes * spread, values, strict=True)), color=_colours(values))
    if len(by_size) <= _MAX_GROUPS:
        steps = sorted(by_size)
        means = [statistics.geometric_mean(by_size[size]) for size in steps]
        axes.plot(steps, means, color="black", marker="D", markersize=3.5, label="geometric mean")
        axes.legend(loc="upper right")
    axes.axhline(1, color=_INK, linewidth=1, linestyle="--")
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}×"))
    axes.set_xlabel(" or ".join(sorted(first_sizes)))
    axes.grid(axis="y")


def _colours(ratios: Sequence[float]) -> list[str]:
    return [_OURS if ratio >= 1 else _BEHIND for ratio in ratios]


def _scatter(
    axes: Axes,
    points: Sequence[tuple[float, float]],
    color: str | list[str],
    marker: str = "o",
    label: str | None = None,
) -> None:
    few = len(points) <= _MAX_BARS
    x, y = np.array(points).T
    axes.scatter(
        *(x, y, 40 if few else 12, color),
        marker=marker,
        label=label,
        alpha=1 if few else 0.55,
        linewidths=0 if marker == "o" else 1.2 if few else 0.8,
        rasterized=len(points) > _MAX_VECTOR_POINTS,
    )


def _svg(axes: Axes) -> str:
    """Matplotlib escapes the text in it. Inside HTML it needs no prolog and no namespaces."""
    figure, text = axes.get_figure(root=True), io.StringIO()
    assert figure is not None
    metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(text, format="svg", dpi=150, metadata=metadata)
    svg = text.getvalue()
    return re.sub(r' xmlns(:xlink)?="[^"]*"', "", svg[svg.index("<svg") :], count=2)
