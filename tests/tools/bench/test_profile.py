"""`warpwave profile`. Without a GPU, a script stands in for ncu and prints its raw page."""

import contextlib
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import warpwave as ww
from tests.support.cli import warpwave
from warpwave.core.target import TYPICAL_TARGETS
from warpwave.ops import LINEAR, parse_problem
from warpwave.ops.gemm.linear.problem import LinearProblem
from warpwave.tools.bench import nsight, profiled_call
from warpwave.tools.bench.counters import figures_of
from warpwave.verify.harness import Harness, Verdict

PEAK = ".avg.pct_of_peak_sustained_elapsed"
MEMORY, COMPUTE = "gpu__compute_memory_throughput" + PEAK, "sm__throughput" + PEAK
TENSOR = "sm__pipe_tensor_cycles_active" + PEAK
STALLED = "smsp__average_warps_issue_stalled_{}_per_issue_active.ratio".format
METRICS = {
    "Kernel Name": "gemm(float *, int)",
    "device__attribute_multiprocessor_count": "132",
    "gpu__time_duration.sum": "12,480",
    "dram__bytes.sum.per_second": "2700000000000.50",
    MEMORY: "81.00",
    "gpu__dram_throughput" + PEAK: "81.00",
    "lts__throughput" + PEAK: "55.10",
    "l1tex__throughput.avg.pct_of_peak_sustained_active": "90.00",
    "sm__cycles_active.avg": "500",
    "gpc__cycles_elapsed.max": "1000",
    COMPUTE: "20.00",
    TENSOR: "n/a",
    "launch__grid_size": "64",
    "launch__occupancy_limit_registers": "4",
    "launch__occupancy_limit_shared_mem": "2",
    "sm__warps_active.avg.pct_of_peak_sustained_active": "23.50",
    "sm__maximum_warps_per_active_cycle_pct": "25",
    "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum": "3100",
    "l1tex__data_pipe_lsu_wavefronts_mem_shared.sum": "6400",
    **{STALLED("long_scoreboard"): "6", STALLED("selected"): "1", STALLED("barrier"): "2"},
    **{STALLED("wait"): "0.7", STALLED("misc"): "0.3"},
}
STAND_IN = """#!{python}
import csv, json, pathlib, sys
if "--import" in sys.argv:
    metrics = {metrics!r}
    rows = [metrics, [""] * len(metrics), metrics.values()]
    csv.writer(sys.stdout, quoting=csv.QUOTE_ALL).writerows(rows)
    sys.exit()
pathlib.Path("arguments.json").write_text(json.dumps(sys.argv))
print("==PROF== Connected to process 1")
if {complaint!r}:
    print({complaint!r})
    sys.exit({status})
pathlib.Path(sys.argv[sys.argv.index("--export") + 1]).write_text("the whole report")
"""


@pytest.fixture
def install_ncu(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    gpu = SimpleNamespace(name="cuda:0", target=TYPICAL_TARGETS[0])
    monkeypatch.setattr(sys.modules["warpwave.cli.profile"], "get_device", lambda name: gpu)

    def install(complaint="", status=1, metrics=METRICS):
        script = STAND_IN.format(
            python=sys.executable, metrics=metrics, complaint=complaint, status=status
        )
        Path("ncu").write_text(script)
        Path("ncu").chmod(0o755)

    return install


def test_the_figures_are_printed_and_the_report_is_kept(install_ncu):
    install_ncu()
    run = warpwave("profile", "linear", "--problem", "M=3,N=64,K=128", "-o", "100%p.ncu-rep")
    assert run.exit_code == 0, run.stderr
    for expected in (
        "12.48 µs",
        "81% of the peak (DRAM 81%, L2 55%, L1 and shared 45%), 2,700 GB/s",
        "20% of the peak (tensor cores ?%)",
        "24% reached, 25% allowed by shared memory",
        "3,100 in 6,400 shared-memory wavefronts",
        "60% long_scoreboard: waiting for global memory",
        "memory: DRAM at 81%",
    ):
        assert expected in run.stdout
    assert Path("100%p.ncu-rep").read_text() == "the whole report"
    arguments = json.loads(Path("arguments.json").read_text())
    assert arguments[arguments.index("--clock-control") + 1] == "none"
    assert parse_problem(json.loads(arguments[-2])) == LinearProblem(3, 64, 128)


def test_json_ranks_the_stalls_without_the_issuing_warp(install_ncu):
    install_ncu()
    document = json.loads(warpwave("profile", "reduce", "--json").stdout)
    assert " ".join(document) == "device hardware problem variant report planned launches"
    (launch,) = document["launches"]
    assert list(launch["stalls"]) == ["long_scoreboard", "barrier", "wait"]
    assert (launch["us"], launch["tensor_percent"]) == (pytest.approx(12.48), None)
    assert Path(document["report"]).is_file()


@pytest.mark.parametrize(
    ("changes", "bound", "detail"),
    [
        ({"lts__throughput" + PEAK: "88", MEMORY: "88"}, "memory", "L2 at 88%"),
        ({COMPUTE: "92", TENSOR: "92"}, "compute", "tensor cores at 92%"),
        ({COMPUTE: "85", TENSOR: "0"}, "compute", "issuing instructions"),
        ({MEMORY: "30"}, "latency", "only 64 of 132"),
        ({MEMORY: ""}, None, "lacks"),
    ],
)
def test_the_busiest_unit_binds(changes, bound, detail):
    figures = figures_of(METRICS | changes)
    assert figures.bound == bound
    assert detail in figures.bound_detail


@pytest.mark.parametrize(
    ("complaint", "status", "expected"),
    [
        (None, 0, "ncu is neither on PATH"),
        ("==ERROR== ERR_NVGPUCTRPERM - no permission", 1, "may not read the GPU's counters"),
        ("wrong result: 1 of 9 elements", 1, "failed:\nwrong result"),
        ("==WARNING== No kernels were profiled.", 0, "no report:\n==WARNING== No kernels"),
    ],
)
def test_a_failure_is_named_and_spares_the_last_report(install_ncu, complaint, status, expected):
    if complaint:
        install_ncu(complaint, status)
    Path("linear.ncu-rep").write_text("earlier")
    run = warpwave("profile", "linear")
    assert (run.exit_code, Path("linear.ncu-rep").read_text()) == (2, "earlier")
    assert expected in run.stderr


def test_a_report_without_launches_spares_the_last_one(install_ncu):
    install_ncu(metrics={})
    Path("linear.ncu-rep").write_text("earlier")
    run = warpwave("profile", "linear")
    assert (run.exit_code, Path("linear.ncu-rep").read_text()) == (2, "earlier")
    assert "holds no launch" in run.stderr


def test_only_a_checked_variant_reaches_the_counters(cpu, monkeypatch):
    problem, entered = LinearProblem(2, 32, 64), []
    name = LINEAR.default(problem, cpu.target).name

    @contextlib.contextmanager
    def window():
        entered.append(True)
        yield

    profiled_call.call_within(window(), problem, name, cpu)
    monkeypatch.setattr(Harness, "check_output", lambda harness: Verdict(9, "wrong result"))
    with pytest.raises(ww.Error, match="wrong result"):
        profiled_call.call_within(window(), problem, name, cpu)
    assert entered == [True]


def test_a_large_transpose_keeps_the_memory_busy(cuda, tmp_path):
    try:
        nsight.find_ncu()
    except ww.DeviceError as error:
        pytest.skip(str(error))
    run = warpwave("profile", "transpose", "--device", cuda, "-o", tmp_path / "r.ncu-rep", "--json")
    if "may not read" in run.stderr:
        pytest.skip("needs the right to read the GPU's counters")
    assert run.exit_code == 0, run.stderr
    document = json.loads(run.stdout)
    assert len(document["launches"]) == document["planned"]
    assert not [name for name, value in document["launches"][0].items() if value is None]
    assert document["launches"][0]["memory_percent"] > document["launches"][0]["tensor_percent"]
