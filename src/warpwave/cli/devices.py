"""`warpwave devices`."""

from warpwave import backends
from warpwave.backends.base import format_bytes
from warpwave.cli.common import JsonFlag, exit_on_error, print_json, say
from warpwave.cli.tables import print_table


def devices(as_json: JsonFlag = False) -> None:
    """List the devices that warpwave can use, and the reason for any that it cannot."""
    with exit_on_error():
        found, missing = backends.devices(), backends.unavailable_backends()
        if as_json:
            print_json({"devices": list(map(_described, found)), "unavailable": missing})
            return
        if found:
            rows = [
                (
                    str(d),
                    d.target.name,
                    d.target.kind,
                    str(d.target.compute_units),
                    format_bytes(d.memory_bytes),
                )
                for d in found
            ]
            columns = ("device", "model", "kind", "SMs/CUs", "memory")
            print_table(columns, rows, left=columns[:3])
        else:
            say("No device found.")
        for name, reason in missing.items():
            say(
                f"{name} is unsupported: {reason}" if ":" in name else f"No {name} device: {reason}"
            )


def _described(device: backends.Device) -> dict[str, object]:
    target = device.target
    return {
        "device": device.name,
        "hardware": target.key,
        "model": target.name,
        "api": target.api,
        "arch": target.arch,
        "units": target.compute_units,
        "memory_bytes": device.memory_bytes,
    }
