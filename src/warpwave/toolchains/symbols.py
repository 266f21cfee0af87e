"""C++ symbols, and the names by which people know them."""

import re

from warpwave.errors import missing_extra


def demangled(symbol: str) -> str:
    """As c++filt prints it: what is no C++ symbol stays as it is."""
    if not symbol.startswith("_Z"):
        return symbol
    try:
        import cxxfilt
    except ImportError:
        raise missing_extra("reading the names of C++ kernels", "isa") from None
    try:
        return str(cxxfilt.demangle(symbol))
    except cxxfilt.InvalidName:
        return symbol


def plain(signature: str) -> str:
    return signature.removeprefix("void ").replace("(anonymous namespace)::", "")


def spellings(signature: str) -> list[str]:
    """From `ns::name<4>(int)`: name, ns::name, name<4>, and so on to the whole."""
    qualified = re.split("[<(]", signature)[0]
    depth, end = 0, len(signature)
    for end in reversed(range(len(signature))):  # back to the start of the parameters
        depth += (signature[end] == ")") - (signature[end] == "(")
        if not depth:
            break
    tails = ("", signature[len(qualified) : end], signature[len(qualified) :])
    return [head + tail for tail in tails for head in (qualified.rpartition("::")[2], qualified)]


def is_called(signature: str, name: str) -> bool:
    return name.replace(" ", "") in (one.replace(" ", "") for one in spellings(signature))
