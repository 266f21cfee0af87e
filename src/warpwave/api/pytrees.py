"""Makes `Quantized` a pytree of JAX, whichever is imported first, and without importing JAX.

A call would be too late for that: `jit` takes its arguments apart before any code of ours runs.
"""

import functools
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from typing import Any

PARTS = ("values", "scale", "zero_point", "order")


def register_with_jax(quantized: type) -> None:
    if sys.modules.get("jax") is not None:
        _register(quantized)
    else:
        sys.meta_path.insert(0, _AfterJax(functools.partial(_register, quantized)))


class _AfterJax:
    """An import hook that leaves the finding to the others, and runs once JAX has loaded."""

    def __init__(self, then: Callable[[], None]) -> None:
        self._then = then

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "jax":
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (one.find_spec(name, path, target) for one in later if hasattr(one, "find_spec"))
        spec: Any = next(filter(None, specs), None)
        if spec and spec.loader:
            load = spec.loader.exec_module

            def exec_module(module: Any) -> None:
                load(module)
                if module.__name__ == "jax":  # an archive has one loader for all its modules
                    self._then()

            spec.loader.exec_module = exec_module
        return spec  # type: ignore[no-any-return]


@functools.cache
def _register(quantized: type) -> None:
    from jax import tree_util

    def flatten(q: Any) -> tuple[list[Any], tuple[Any, ...]]:
        parts = [(tree_util.GetAttrKey(part), getattr(q, part)) for part in PARTS]
        return parts, (q.dtype, q.shape[-1], *q.block)

    def unflatten(static: tuple[Any, ...], parts: Any) -> Any:
        """`vmap` and `scan` add and remove leading axes, and a leaf need be no array at all."""
        q: Any = object.__new__(quantized)
        q.values, q.scale, q.zero_point, q.order = parts
        q.dtype, columns, q.block = *static[:2], static[2:]
        q.shape = (*getattr(q.values, "shape", ())[:-1], columns)
        return q

    tree_util.register_pytree_with_keys(quantized, flatten, unflatten)
