"""Where results and compiled kernels are kept."""

import os
from pathlib import Path

import platformdirs


def results_folder() -> Path:
    home = os.environ.get("WARPWAVE_HOME")
    return Path(home).expanduser() if home else platformdirs.user_data_path("warpwave")


def kernels_folder() -> Path:
    home = os.environ.get("WARPWAVE_HOME")
    root = Path(home).expanduser() if home else platformdirs.user_cache_path("warpwave")
    return root / "kernels"
