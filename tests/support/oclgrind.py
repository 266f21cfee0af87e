"""Runs kernels under Oclgrind, which reports overruns and races."""

import os
import re
import subprocess
import sys

import pytest

import warpwave as ww


def under_oclgrind(*arguments):
    """All that it prints, since its exit status says nothing."""
    simulators = [str(device) for device in ww.devices() if "Oclgrind" in device.target.name]
    if not simulators:
        pytest.skip("needs Oclgrind")
    command = [sys.executable, *(argument.format(device=simulators[0]) for argument in arguments)]
    environment = os.environ | {"OCLGRIND_DATA_RACES": "1"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout, re.sub(r"\d+ warnings? generated\.\n", "", done.stderr)  # it ignores -w


def assert_ragged_edges_clean(file, passes, cases="test_ragged_edges"):
    tests = (file, "--slow", "-k", cases)
    output, errors = under_oclgrind("-m", "pytest", "-qs", "--devices={device}", *tests)
    assert f"{passes} passed" in output
    assert not errors
