"""Measures again the figures of docs/performance.md, and draws the README's chart.

    python benchmarks/figures.py            # every section that this machine can run
    python benchmarks/figures.py gemm cub   # only these; the others keep their last ratios

Each section prints its figures. The ratios also go to a JSON file, from which the chart is drawn.
Results that you have tuned take the place of the shipped ones: name an empty WARPWAVE_HOME.
"""

import argparse
import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import cub_baselines
import sweep
from speed_chart import draw

import warpwave as ww
from warpwave.backends import get_device
from warpwave.cli.outputs import write_output
from warpwave.formats.shapes.reader import read_shapes
from warpwave.ops import get_op
from warpwave.tools.bench.run import benchmark
from warpwave.tools.bench.summary import summarize

FOLDER = Path(__file__).parent
SWEEP_SEED = 5
RATIOS = ("speedup", "speedup_no_overlap", "speedup_interleaved", "floor_share")


def script(name, *arguments, **environment):
    command = [sys.executable, *(["-m", name] if name == "warpwave" else [FOLDER / name])]
    subprocess.run([*command, *arguments], env=os.environ | environment, check=True)


def bench(file, device, groups=lambda problem: [f"{problem.op} {problem}"], **changes):
    """The geometric means of the rows of each label that `groups` gives to a problem."""
    rows = [row for row in read_shapes(FOLDER / f"{file}_shapes.csv") if groups(row.problem)]
    rows = [replace(row, problem=replace(row.problem, **changes)) for row in rows]
    device, members = get_device(device), {}
    for op in dict.fromkeys(get_op(row.problem.op) for row in rows):
        timed = list(benchmark(op, [row for row in rows if row.problem.op == op.name], device))
        for row, record in zip(timed, summarize(op, timed, device)["rows"], strict=True):
            if row.reason:
                sys.exit(f"{row.problem}: {row.reason}")
            if record["disturbance"]:
                sys.exit(f"{row.problem}: unstable times, as {record['disturbance']}")
            for label in groups(row.problem):
                members.setdefault(label, []).append(record | {"problem": str(row.problem)})
    return {label: _means(label, records) for label, records in members.items()}


def _means(label, records):
    means = {
        name: round(statistics.geometric_mean(record[name] for record in records), 3)
        for name in ("own_us", *RATIOS)
        if all(record[name] for record in records)
    }
    if len(records) > 1:
        worst = min(records, key=lambda record: record["speedup"])
        means |= {"rows": len(records), "behind": sum(one["speedup"] < 1 for one in records)}
        means |= {"worst": round(worst["speedup"], 3), "at": worst["problem"]}
    print(f"{label}:", ", ".join(f"{name} {value}" for name, value in means.items()), flush=True)
    return means


def _by_m(problem):
    return ["all", "M ≤ 16" if problem.M <= 16 else "M ≥ 512" if problem.M >= 512 else "M between"]


def _by_type(problem):
    return [problem.dtype + " batched" * (problem.batch > 1)]


def _by_other_type(problem):
    return [] if _by_size(problem) else _by_type(problem)


def _by_size(problem):
    label = f"{problem.dtype} {problem.M}×{problem.N}×{problem.K}"
    return [label, problem.dtype] * (problem.dtype in ("float32", "complex64"))


def linear():
    untuned = bench("untuned", "cuda:0", lambda problem: ["untuned"])
    return bench("llm", "cuda:0", _by_m) | bench("cube", "cuda:0") | untuned


def unseen():
    device = get_device("cuda:0")
    return {kind: _means(kind, sweep.timed(kind, SWEEP_SEED, device)) for kind in sweep.SWEEP}


def float32():
    means = bench("gemm", "cuda:0", _by_size)
    for layout in ("nhwc", "nchw"):
        means |= bench(
            "resnet50", "cuda:0", lambda one: [one.layout], dtype="float32", layout=layout
        )
    script("float32_error.py")
    script("models.py", "--dtype", "float32", "--models", "bert", "vit", "--modes", "eager")
    return means


def primitives():
    """The rows whose baseline is PyTorch."""

    def groups(problem):
        is_lines = problem.op in ("reduce", "scan") and problem.length < 2**28
        return [f"{problem.op} {problem}"] * is_lines

    return bench("streaming", "cuda:0", groups)


def cub():
    ratios = cub_baselines.compare_all(FOLDER / "streaming_shapes.csv", shortest=2**24)
    return {f"{one.op} {one}": {"speedup": round(ratio, 3)} for one, ratio in ratios.items()}


def models():
    script("models.py", "--modes", "eager", "autocast", "training", "decode")
    script("models.py", "--layers", "4", "--modes", "compiled", "reduce-overhead", "static-decode")


def tuning():
    shapes = FOLDER / "untuned_shapes.csv"
    with tempfile.TemporaryDirectory() as home:
        began = time.monotonic()
        script("warpwave", "tune", shapes, WARPWAVE_HOME=home)
        print(f"Tuning took {time.monotonic() - began:.0f} s", flush=True)
        script("search_quality.py", shapes, "--rows", "10", WARPWAVE_HOME=home)


def cpu_linear():
    shapes = FOLDER / "cpu_shapes.csv"
    with tempfile.TemporaryDirectory() as home:
        for command in (("tune", shapes), ("bench", "linear", "--shapes", shapes)):
            script("warpwave", *command, "--device", "cpu", WARPWAVE_HOME=home)


def avx2(name, *arguments):
    script("avx2.py", FOLDER / name, *arguments)


def avx2_section(section):
    with tempfile.TemporaryDirectory() as folder:
        avx2("figures.py", section, "--results", Path(folder, "figures.json"))


def avx2_models():
    """With AVX-512, a swapped model leaves every call to PyTorch."""
    options = ["--device", "cpu", "--layers", "2", "--seconds", "2"]
    avx2("models.py", *options, "--modes", "eager", "decode", "autocast")
    avx2("models.py", *options, "--models", "bert", "vit", "--modes", "training", "compiled")


def cpu_generate(run=script):
    options = "--sizes 135M --peer eager --device cpu --batches 1 4 --tokens 100 --peer-tokens 100"
    for dtype in ("bfloat16", "float32"):
        run("generate.py", *options.split(), "--dtype", dtype)


def quantized():
    script("quantized.py")
    script("quantized.py", "--seed", "1")
    script("generate.py", "--sizes", "8B", "--quantize", "none", "fp8", "int4")


def moe():
    script("moe.py")
    for option in ("--others", "--skewed", "--format=fp8", "--format=int4", "--format=mxfp4"):
        script("moe.py", option, WARPWAVE_SHIPPED="0")
    model = ("generate.py", "--sizes", "30B-A3B", "--batches", "1")
    script(*model, "--layers", "3")  # ranks transformers' settings, which compile for minutes at 48
    script(*model, "--peer", "compiled", "--experts", "grouped_mm")


def held():
    script("held.py", FOLDER / "sweep.py", "--seed", str(SWEEP_SEED))
    script("held.py", FOLDER / "../examples/llama_decode.py", "--rounds", "15")


def _script(*command):
    return functools.partial(script, *command)


# By the device that they need.
SECTIONS = {
    "cuda:0": {
        "linear": linear,
        "sweep": unseen,
        "layers": _script("layers.py"),
        "models": models,
        "generate": _script("generate.py"),
        "quantized": quantized,
        "moe": moe,
        "attention": _script("attention.py"),
        "fused": lambda: bench("fused", "cuda:0"),
        "gemm": lambda: bench("gemm", "cuda:0", _by_other_type),
        "float32": float32,
        "resnet": lambda: bench("resnet50", "cuda:0", lambda problem: ["all"]),
        "grids": lambda: bench("grid", "cuda:0"),
        "filters": lambda: bench("filter", "cuda:0"),
        "primitives": primitives,
        "cub": cub,
        "life": _script("life.py"),
        "opencl": _script("gemm_opencl.py", FOLDER / "gemm_shapes.csv"),
        "decode": _script("../examples/llama_decode.py", "--rounds", "15"),
        "held": held,
        "jax": _script("jax_calls.py"),
        "host": _script("host_cost.py"),
        "tuning": tuning,
        "gpu-autotune": _script("autotune.py", "--device", "cuda:0"),
    },
    "cpu": {
        "cpu-linear": cpu_linear,
        "cpu-untuned": lambda: bench("cpu", "cpu", lambda one: ["all", f"M = {one.M}"]),
        "avx2-untuned": lambda: avx2_section("cpu-untuned"),
        "avx2-models": avx2_models,
        "cpu-generate": cpu_generate,
        "avx2-generate": lambda: cpu_generate(avx2),
        "cpu-gemm": lambda: bench("gemm_cpu", "cpu", _by_type),
        "avx2-gemm": lambda: avx2_section("cpu-gemm"),
        "cpu-primitives": lambda: bench("streaming_cpu", "cpu"),
        "cpu-grids": lambda: bench("grid_cpu", "cpu"),
        "autotune": _script("autotune.py", "--device", "cpu"),
    },
    "emu:gfx942": {"amd": _script("amd_counts.py"), "emulator": _script("emulator.py")},
    "emu:gfx1100": {"pairs": _script("pairs_cost.py", "100", "1000")},
}


def main():
    sections = {name: run for group in SECTIONS.values() for name, run in group.items()}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(sections))
    parser.add_argument("--results", type=Path, default="figures.json")
    parser.add_argument("--chart", type=Path, default=FOLDER.parent / "docs" / "speed.svg")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(sections):
        parser.error(f"no section {unknown.pop()!r}: expected some of {', '.join(sections)}")
    present = [name for device in ww.devices() for name in SECTIONS.get(str(device), ())]
    results = json.loads(options.results.read_bytes()) if options.results.exists() else {}
    for name in options.sections or present:
        print(f"\n## {name}", flush=True)
        if ratios := sections[name]():
            results[name] = ratios
            write_output(options.results, json.dumps(results, indent=1))
    try:
        draw(results, options.chart)
    except KeyError as absent:
        print(f"\n{options.chart} is unchanged: {options.results} lacks {absent}")


if __name__ == "__main__":
    main()
