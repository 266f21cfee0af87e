"""`warpwave devices`."""

from dataclasses import replace

from warpwave import backends
from warpwave.backends.base import format_bytes
from warpwave.cli.common import JsonFlag, exit_on_error, print_json, say
from warpwave.cli.tables import print_table
from warpwave.installation import cuda_advice
from warpwave.installation.cuda_stack import Stack, read_capabilities, read_stack, spelled


def devices(as_json: JsonFlag = False) -> None:
    """List the devices that warpwave can use, and how to mend what does not fit."""
    with exit_on_error():
        found, missing = backends.devices(), backends.unavailable_backends()
        stack = replace(read_stack(), capabilities=read_capabilities())
        warnings = list(cuda_advice.warnings(stack))
        if as_json:
            document = {"devices": list(map(_described, found)), "unavailable": missing}
            print_json(document | ({"warnings": warnings} if warnings else {}))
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
        if versions := _versions(stack):
            say(f"CUDA versions: {versions}")
        for name, reason in missing.items():
            say(
                f"{name} is unsupported: {reason}" if ":" in name else f"No {name} device: {reason}"
            )
        for warning in warnings:
            say(f"Warning: {warning}")


def _versions(stack: Stack) -> str:
    parts = {
        "driver": stack.driver,
        "cuda-bindings": stack.bindings,
        "NVRTC": stack.nvrtc,
        "PyTorch": stack.torch.cuda if stack.torch else None,
    }
    named = [f"{name} {spelled(release)}" for name, release in parts.items() if release]
    named += [f"{name} {major}" for name, majors in stack.plugins.items() for major in majors]
    return ", ".join(named)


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
