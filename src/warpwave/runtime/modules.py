"""`ww.load`: a user's own kernels, on any device."""

import functools
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from warpwave.arrays import get_library
from warpwave.backends import Device, default_device, get_device
from warpwave.backends.forks import in_call
from warpwave.compile.symbols import is_called, readable, spellings
from warpwave.core.arguments import as_path
from warpwave.runtime.functions import Function
from warpwave.runtime.variables import Variable


def load(
    path: str | os.PathLike[str], device: object = None, *, options: Sequence[str] = ()
) -> "Module":
    """The kernels of a .cu, .hip, .cl, .s or .co file.

    `device` is by default the first GPU, else `cpu`. `options` go to the compiler: ["-DN=4"].
    """
    file, chosen = checked_file(path, options), chosen_device(device)
    chosen.require_own_process()
    with in_call:
        return Module(file, chosen, options)


def checked_file(path: str | os.PathLike[str], options: Sequence[str]) -> Path:
    if isinstance(options, str) or not all(isinstance(option, str) for option in options):
        raise TypeError(f"options={options!r}: expected a list of words, such as ['-O1']")
    file = as_path(path)
    if not file.is_file():
        raise ValueError(f"path={str(path)!r}: there is no such file")
    return file


def chosen_device(device: object) -> Device:
    if type(device).__module__ == "torch":
        device = get_library("torch").device_name(device)
    return default_device() if device is None else get_device(device)


class Module(Mapping[str, "Function"]):
    """By name. A C++ name may leave out its namespaces, template arguments and parameters."""

    def __init__(self, path: Path, device: Device, options: Sequence[str]) -> None:
        self.path, self.device = path, device
        # An OpenCL program belongs to one context, and a user's arrays may be in another.
        file_on = functools.cache(lambda home: home.load_file(path, options))
        self._kernels_on = functools.cache(
            lambda home: {k.symbol: k for k in file_on(home).kernels}
        )
        self._variables = {readable(s): one for s, one in file_on(device).variables.items()}
        self._signatures = {symbol: readable(symbol) for symbol in self._kernels_on(device)}
        if not self._signatures:
            raise ValueError(f"{path} has no kernels. A template needs an explicit instantiation")

    def __getitem__(self, name: str) -> "Function":
        if found := self._matches(name):
            if len(found) > 1:
                meant = "; ".join(self._signatures[symbol] for symbol in found)
                raise KeyError(f"{name!r} could be any of: {meant}")
            return Function(name, self.device, lambda home: self._kernels_on(home)[found[0]])
        raise KeyError(f"{name!r} is not among the kernels of {self.path}: {', '.join(self)}")

    def __iter__(self) -> Iterator[str]:
        """The shortest name of each that is its alone."""
        for symbol, signature in self._signatures.items():
            names = (name for name in spellings(signature) if self._matches(name) == [symbol])
            yield next(names, symbol)

    def __len__(self) -> int:
        return len(self._signatures)

    def set(self, name: str, value: Any) -> None:
        """Copies to the start of a `__constant__` or `__device__` variable, between launches."""
        with in_call:
            self._variable(name).set(value)

    def get(self, name: str, dtype: Any = None) -> Any:
        """A variable's value after all launches so far: an array of its shape, or a scalar.

        `dtype` is by default the declared one. A kernel's name gives the kernel, as in any mapping.
        """
        if self._matches(name):
            return self[name]
        with in_call:
            return self._variable(name).get(dtype)

    def _variable(self, name: str) -> Variable:
        self.device.require_own_process()
        within = [full for full in self._variables if full.endswith(f"::{name}")]
        if len(found := [name] if name in self._variables else within) > 1:
            raise KeyError(f"{name!r} could be any of: {', '.join(found)}")
        if not found:
            raise KeyError(
                f"{name!r} is not among the variables of {self.path}"
                f" ({', '.join(self._variables) or 'it has none'}). One that is static or const"
                " may have been optimised away"
            )
        return Variable(found[0], self._variables[found[0]], self.device)

    def _matches(self, name: str) -> list[str]:
        if name in self._signatures:
            return [name]
        alike = {s: full for s, full in self._signatures.items() if is_called(full, str(name))}
        # `fill<2>` and `fill<2u>` are alike, and a file may have both.
        exact = [
            s for s, full in alike.items() if _spaceless(name) in map(_spaceless, spellings(full))
        ]
        return exact or list(alike)


def _spaceless(name: str) -> str:
    return str(name).replace(" ", "")
