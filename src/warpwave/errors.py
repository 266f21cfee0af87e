"""The exceptions of warpwave. Bad arguments raise ValueError or TypeError instead."""

import warnings
from collections.abc import Sequence
from typing import Any


class Error(Exception):
    """Base class of warpwave's own errors."""


class DeviceError(Error):
    """A device is missing, too small for the problem, or reported a failure."""


class CompileError(Error):
    """A kernel did not compile. `log` holds the compiler's output."""

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(f"{message}\n{log}".strip())
        self.log = log


class KernelFault(Error):
    """A kernel misbehaved while it ran. `kind` says how, such as "bounds" or "timeout".

    `file` and `line` are its place in the source, if the kernel has line tables.
    """

    def __init__(
        self,
        message: str,
        kind: str,
        file: str | None = None,
        line: int | None = None,
        faults: "Sequence[KernelFault]" = (),
    ) -> None:
        super().__init__(message, kind)
        self.kind, self.file, self.line, self._faults = kind, file, line, tuple(faults)

    @property
    def faults(self) -> "list[KernelFault]":
        """All that the launch found, in the order in which it did."""
        return list(self._faults or [self])

    def __str__(self) -> str:
        return str(self.args[0])


class TuningError(Error):
    """`autotune` found no winner. `failed` has each configuration that failed, and its cause."""

    def __init__(self, message: str, failed: "Sequence[tuple[dict[str, Any], str]]" = ()) -> None:
        super().__init__(message)
        self.failed = list(failed)


class StoreError(Error):
    """The result store cannot be read or written. The message names the file."""


def missing_extra(purpose: str, extra: str) -> DeviceError:
    """For "cuda" and "isa", it names the extra for the CUDA that fits this machine."""
    # Reading the packages' metadata needs modules that would slow `import warpwave` down.
    from warpwave.installation import commands, cuda_advice, cuda_stack

    if extra in ("cuda", "isa"):
        stack = cuda_stack.read_stack()
        major = cuda_advice.fitting_major(stack)
        extra = f"cuda{major}" if extra == "cuda" else {12: "isa-cuda12", 13: "isa"}[major]
    return DeviceError(f'{purpose} needs the "{extra}" extra: {commands.install_extra(extra)}')


def shorten_warnings() -> None:
    """For processes of our own, whose users have no use for the line of source that warned."""
    warnings.formatwarning = lambda message, *where, **more: f"warning: {message}\n"
