"""What may reach a kernel. Every call passes here, warm or cold, and so does every `launch`.

A kernel gets nothing but addresses. So each array must own the memory that its shape describes,
and no tracer or autograd may depend on seeing the call.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from warpwave.arrays import library_of


def admit(operation: str, names: Sequence[str], arguments: Iterable[Any]) -> None:
    """Raises TypeError or ValueError, with the argument's name. What is no array passes."""
    for at, argument in enumerate(arguments):
        if argument is not None and (library := library_of(type(argument))):
            library.admit(argument, names[at], operation)
