"""Runs a variant under Nsight Compute, and reads its report back."""

import csv
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from warpwave.core import Problem
from warpwave.errors import DeviceError
from warpwave.tools.bench.counters import BANK_CONFLICTS, SHARED_WAVEFRONTS

# Each takes some forty replays, and a simulation repeats its launches hundreds of times.
MAX_LAUNCHES = 8
_NO_CONFIGURATION = ("--config-file", "off")  # a file in the working folder could lock the clocks
_COLLECTION = (
    *("--clock-control", "none", "--pipeline-boost-state", "dynamic"),
    *("--profile-from-start", "off", "--launch-count", str(MAX_LAUNCHES), "--set", "full"),
    *("--metrics", f"{BANK_CONFLICTS},{SHARED_WAVEFRONTS}"),  # no section names these totals
)
_NO_PERMISSION = "ERR_NVGPUCTRPERM"


def find_ncu() -> str:
    toolkit = Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda", "bin")
    if found := shutil.which("ncu") or shutil.which("ncu", path=toolkit):
        return found
    raise DeviceError(
        f"profiling needs NVIDIA's Nsight Compute, and ncu is neither on PATH nor in {toolkit}"
    )


def collect(ncu: str, problem: Problem, variant: str, device: str, folder: Path) -> Path:
    """The report, in `folder`."""
    report = folder / "report.ncu-rep"
    export = str(report).replace("%", "%%")  # ncu expands %p and the like
    fields = json.dumps(problem.fields())
    call = [
        sys.executable,
        "-P",
        "-m",
        "warpwave.tools.bench.profiled_call",
        device,
        fields,
        variant,
    ]
    said = _run([ncu, *_NO_CONFIGURATION, *_COLLECTION, "--export", export, *call])
    if not report.is_file():
        raise DeviceError(f"Nsight Compute wrote no report:\n{_complaints(said)}")
    return report


def read_report(ncu: str, report: Path) -> list[dict[str, str]]:
    """Each launch's metrics by name, in nanoseconds, bytes and percent."""
    page = ("--page", "raw", "--csv", "--print-units", "base")
    lines = _run([ncu, *_NO_CONFIGURATION, "--import", str(report), *page]).splitlines()
    rows = csv.DictReader(line for line in lines if line.startswith('"'))
    if not (launches := list(rows)[1:]):  # the first row holds the units
        raise DeviceError("Nsight Compute's report holds no launch")
    return launches


def _run(command: list[str]) -> str:
    # Another locale would group the digits.
    settings = {"LC_ALL": "C", "PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    done = subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=os.environ | settings,
        text=True,
        errors="replace",
    )
    if _NO_PERMISSION in done.stdout:
        raise DeviceError(
            f"this user may not read the GPU's counters ({_NO_PERMISSION}). Run as root, or load"
            " the driver with NVreg_RestrictProfilingToAdminUsers=0. A container also needs"
            " the capability SYS_ADMIN"
        )
    if done.returncode:
        raise DeviceError(f"the run under Nsight Compute failed:\n{_complaints(done.stdout)}")
    return done.stdout


def _complaints(said: str) -> str:
    return "\n".join(line for line in said.splitlines() if line and not line.startswith("==PROF=="))
