"""Drivers from CUDA 12.0 on, whose functions and launch attributes differ."""

import ctypes

import pytest

from warpwave.core import Kernel, Launch, Plan

driver = pytest.importorskip("cuda.bindings.driver")


@pytest.fixture
def install(monkeypatch):
    """Takes a driver's version, and returns the versions at which functions are then asked for."""
    from warpwave.backends.cuda import driver as ours

    def installed(version):
        asked, anything = [], ctypes.cast(ctypes.CDLL(None).getpid, ctypes.c_void_p).value

        def look_up(name, wanted, flags):
            asked.append(wanted)
            return driver.CUresult(int(wanted > version)), anything, 0

        monkeypatch.setattr(driver, "cuDriverGetVersion", lambda: (0, version))
        monkeypatch.setattr(driver, "cuGetProcAddress", look_up)
        return asked

    caches = ours.driver_release, ours.entry_point
    for cache in caches:
        cache.cache_clear()
    yield installed
    for cache in caches:
        cache.cache_clear()


@pytest.mark.parametrize(
    ("version", "signatures", "arguments"),
    [(12020, 12000, 6), (12080, 12030, 7), (13000, 12030, 7)],
)
def test_the_query_of_a_capture_fits_its_signature(install, version, signatures, arguments):
    from warpwave.backends.cuda.pdl_chain import PdlChain

    asked = install(version)
    assert len(PdlChain(Plan(()))._arguments) == arguments
    assert asked == [signatures]


@pytest.mark.parametrize(("version", "attributes"), [(12020, 0), (12040, 1), (12050, 2)])
def test_a_launch_has_only_the_attributes_that_the_driver_knows(install, version, attributes):
    from warpwave.backends.cuda.launch import _configuration

    install(version)
    launch = Launch(Kernel.of(__file__, "any"), 1, 32, (), pdl=True, needs_l1=True)
    assert _configuration(launch).numAttrs == attributes
