"""One suite for every device present. `--devices cpu,cuda:0` narrows it down.

`--slow` adds the tests marked `slow`, the remaining cases of those marked `sweep`, and more draws.
"""

import os
import signal

import pytest

import warpwave as ww
from tests import sweeps
from warpwave.backends import get_device
from warpwave.runtime import call, dispatch

pytest.register_assert_rewrite("tests.support")

# JAX would take three quarters of a GPU's memory from the other tests.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# Parallel tests disturb each other's timings. tuning/test_stability.py turns the check back on.
os.environ["WARPWAVE_STABILITY_CHECK"] = "0"
# A run in the background inherits an ignored SIGINT, and would hand it down to what it starts.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption(
        "--devices",
        default=os.environ.get("WARPWAVE_TEST_DEVICES", ""),
        help="comma-separated devices to test on (default: $WARPWAVE_TEST_DEVICES, else all)",
    )
    parser.addoption(
        "--slow", action="store_true", help="run the slow tests too, and sweeps in full"
    )


def pytest_configure(config):
    sweeps.is_full = config.getoption("slow")
    # A misspelt name would otherwise skip every test and pass.
    try:
        _named_devices(config)
    except (ValueError, ww.DeviceError) as error:
        raise pytest.UsageError(f"--devices: {error}") from None


@pytest.hookimpl(trylast=True)  # after `-k`, so that a case which is asked for alone does run
def pytest_collection_modifyitems(config, items):
    if not sweeps.is_full:
        kept = sweeps.quick(items)
        config.hook.pytest_deselected(items=list(set(items).difference(kept)))
        items[:] = kept


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        absent = pytest.param(None, marks=pytest.mark.skip(reason="needs a device"), id="none")
        names = [str(device) for device in _devices(metafunc.config)]
        metafunc.parametrize("device", names or [absent], indirect=True)


def _named_devices(config):
    return [get_device(name.strip()) for name in config.getoption("devices").split(",") if name]


def _devices(config):
    """A simulator is too slow for the whole suite, so it must be asked for."""
    real = (d for d in ww.devices() if "Oclgrind" not in d.target.name and not d.is_emulated)
    return _named_devices(config) or list(real)


def _first_device(config, prefix, reason):
    for device in _devices(config):
        if device.name.startswith(prefix):
            return device
    pytest.skip(reason)


@pytest.fixture
def device(request, monkeypatch):
    found = get_device(request.param)
    if found.is_emulated and request.node.get_closest_marker("large"):
        pytest.skip("too large for the emulator")
    if found.is_emulated:  # its own arrays are the host's, so it takes the place of `cpu`
        monkeypatch.setattr(call, "get_device", lambda d: found if d == "cpu" else get_device(d))
    return found


@pytest.fixture
def amd_extra():
    pytest.importorskip("rocm.llvm", reason="needs the amd extra")


@pytest.fixture(params=["gfx900", "gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201"])
def emulator(request, amd_extra):
    return get_device(f"emu:{request.param}")


@pytest.fixture(scope="session")
def cpu(pytestconfig):
    return _first_device(pytestconfig, "cpu", "needs the cpu device (an OpenCL runtime)")


@pytest.fixture(scope="session")
def cuda(pytestconfig):
    return _first_device(pytestconfig, "cuda", "needs an NVIDIA GPU")


@pytest.fixture
def torch(cuda):
    module = pytest.importorskip("torch")
    if not module.cuda.is_available():
        pytest.skip("needs a PyTorch that is built for CUDA")
    return module


@pytest.fixture(scope="session")
def compiled_kernels(pytestconfig, tmp_path_factory):
    """Shared by tests, workers and runs. `--cache-clear` starts cold."""
    if hasattr(pytestconfig, "cache"):
        return pytestconfig.cache.mkdir("kernels")
    return tmp_path_factory.mktemp("kernels")


def _move_home(patch, tmp_path_factory, compiled_kernels):
    folder = tmp_path_factory.mktemp("home")
    (folder / "kernels").symlink_to(compiled_kernels)
    patch.setenv("WARPWAVE_HOME", str(folder))
    patch.setenv("WARPWAVE_SHIPPED", "0")
    return folder


@pytest.fixture(scope="session", autouse=True)
def _session_home(tmp_path_factory, compiled_kernels):
    """Keeps the fixtures of wider scope out of the user's own folders too."""
    with pytest.MonkeyPatch.context() as patch:
        yield _move_home(patch, tmp_path_factory, compiled_kernels)


@pytest.fixture(autouse=True)
def home(monkeypatch, tmp_path_factory, compiled_kernels):
    """A WARPWAVE_HOME without results, and no call warm."""
    dispatch.forget()
    yield _move_home(monkeypatch, tmp_path_factory, compiled_kernels)
    dispatch.forget()
