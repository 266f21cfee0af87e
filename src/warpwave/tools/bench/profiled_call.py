"""The process that Nsight Compute watches: one checked call, then one for the counters.

Its arguments are the device, the problem's fields as JSON, and the variant.
"""

import contextlib
import json
import sys
from collections.abc import Iterator

from warpwave.backends import Device, get_device
from warpwave.core import Problem
from warpwave.errors import Error
from warpwave.ops import parse_problem
from warpwave.verify import routines
from warpwave.verify.harness import Harness


def call_within(
    window: contextlib.AbstractContextManager[None], problem: Problem, name: str, device: Device
) -> None:
    """Only the variant's own launches fall in the window. Raises Error if its result is wrong."""
    harness = Harness(problem, device, rotation=0)  # the profiler empties the caches itself
    if not (variant := harness.op.variant(name, problem, device.target)):
        raise Error(f"{name} cannot run {problem} on {device}")
    call = routines.own(harness, variant, pdl=False)  # it runs launches one at a time
    if failure := call.check().failure:
        raise Error(failure)
    with window:
        call.enqueue(0)
        device.synchronize()


@contextlib.contextmanager
def _counting(device: Device) -> Iterator[None]:
    import cuda.core
    from cuda.bindings import driver

    from warpwave.backends.cuda.driver import check

    cuda.core.Device(int(device.name.removeprefix("cuda:"))).set_current()
    check(driver.cuProfilerStart())
    yield
    check(driver.cuProfilerStop())


def main(device_name: str, fields: str, variant: str) -> None:
    try:
        device = get_device(device_name)
        call_within(_counting(device), parse_problem(json.loads(fields)), variant, device)
    except Error as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
