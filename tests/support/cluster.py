"""A Dask cluster of two workers on the loopback interface."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

from tests.support import ROOT
from tests.support.tuning import is_alive, wait_until

_LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


@dataclass
class Cluster:
    address: str
    workers: list
    home: Path  # of the workers, which share no folder with the coordinator


@pytest.fixture
def cluster(cpu, tmp_path, monkeypatch, compiled_kernels):
    distributed = pytest.importorskip("distributed", reason='needs the "cluster" extra')
    home, contact, processes = tmp_path / "node", tmp_path / "scheduler.json", []
    home.mkdir()
    (home / "kernels").symlink_to(compiled_kernels)

    def start(role, *options):
        command = [sys.executable, "-m", f"distributed.cli.dask_{role}", *_LOOPBACK, *options]
        with monkeypatch.context() as patch:
            patch.setenv("WARPWAVE_HOME", str(home))
            patch.setenv("WARPWAVE_HANG_SECONDS", "600")
            patch.setenv("PYTHONPATH", str(ROOT), prepend=":")
            patch.setenv("DASK_TEMPORARY_DIRECTORY", str(tmp_path))
            command += ["--scheduler-file", str(contact)]
            processes.append(psutil.Popen(command, stderr=subprocess.DEVNULL))
        return processes[-1]

    try:
        start("scheduler", "--port", "0")
        wait_until(lambda: contact.exists() and contact.read_text().rstrip().endswith("}"))
        address = json.loads(contact.read_text())["address"]
        workers = [start("worker", "--no-nanny", "--nthreads", "1") for _ in range(2)]
        with distributed.Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield Cluster(address, workers, home)
    finally:
        for process in filter(is_alive, processes):
            process.kill()
            process.wait()
