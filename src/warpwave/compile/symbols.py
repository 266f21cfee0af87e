"""C++ symbols, and the names by which people know them."""

import contextlib
import re
from collections.abc import Callable, Sequence

from warpwave.compile.c_types import canonical
from warpwave.errors import CompileError, missing_extra

_PROBE = "ww_signature"
# nvcc takes a `__managed__` variable only in double parentheses, which give a reference.
_PROBE_TEMPLATES = f"""
template <int, class> __global__ void {_PROBE}() {{}}
template <class> struct ww_referent;
template <class ww_own> struct ww_referent<ww_own &> {{ typedef ww_own ww_type; }};
"""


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
    """Without the namespaces that compilers make up for private names."""
    return re.sub(
        r"\(anonymous namespace\)::|\b_INTERNAL_\w+::", "", signature.removeprefix("void ")
    )


def readable(symbol: str) -> str:
    """As the source has it: a variable's name, or a kernel's with its parameter types."""
    return plain(demangled(symbol))


def kernel_name(symbol: str) -> str:
    """With its namespaces and template arguments, but without its parameters."""
    signature = readable(symbol)
    return signature[: _parameters_start(signature)] if signature.endswith(")") else signature


def spellings(signature: str) -> list[str]:
    """From `ns::name<4>(int)`: name, ns::name, name<4>, and so on to the whole."""
    qualified, end = re.split("[<(]", signature)[0], _parameters_start(signature)
    tails = ("", signature[len(qualified) : end], signature[len(qualified) :])
    return [head + tail for tail in tails for head in (qualified.rpartition("::")[2], qualified)]


def is_called(signature: str, name: str) -> bool:
    """However the name spells the standard types and its numbers."""
    return canonical(name) in map(canonical, spellings(signature))


def parameter_types(
    symbols: Sequence[str], compile_with: Callable[[str], str] | None = None
) -> dict[str, list[str]]:
    """The parameter types of each kernel, where they can be found out.

    The symbol of an `extern "C"` kernel does not encode them, so `declared_types` asks for those.
    """
    signatures = {symbol: demangled(symbol) for symbol in symbols}
    if compile_with:
        unmangled = [symbol for symbol in symbols if not symbol.startswith("_Z")]
        signatures |= declared_types(unmangled, compile_with)
    return {
        symbol: _listed(signature[_parameters_start(signature) + 1 : -1])
        for symbol, signature in signatures.items()
        if signature.endswith(")")
    }


def declared_types(symbols: Sequence[str], compile_with: Callable[[str], str]) -> dict[str, str]:
    """As a demangler writes them, where they can be found out.

    The file is compiled again, with a template of ours at its end whose symbols encode the types.
    `compile_with` returns the compiler's output.
    """
    probes = "".join(
        f"template __global__ void {_PROBE}<{at}, ww_referent<decltype(({name}))>::ww_type>();\n"
        for at, name in enumerate(map(readable, symbols))
    )
    output = ""
    if symbols:
        with contextlib.suppress(CompileError):  # as for an `extern "C"` name inside a namespace
            output = compile_with(_PROBE_TEMPLATES + probes)
    names = map(demangled, set(re.findall(rf"_Z\d+{_PROBE}\w+", output)))
    found = (re.fullmatch(rf"void {_PROBE}<(\d+), (.*?) ?>\(\)", name) for name in names)
    return {symbols[int(parts[1])]: parts[2] for parts in found if parts}


def is_nameable(symbol: str) -> bool:
    """Whether a variable is the user's own, and outside any function or class template."""
    return bool(re.fullmatch(r"(?!__|ww_)[\w:]+", readable(symbol), re.ASCII))


def _parameters_start(signature: str) -> int:
    depth = 0
    for at in reversed(range(len(signature))):
        depth += (signature[at] == ")") - (signature[at] == "(")
        if not depth:
            return at
    return 0


def _listed(text: str) -> list[str]:
    """Split at the commas that lie within no brackets."""
    items, depth = [""], 0
    for character in text:
        depth += (character in "<([") - (character in ">)]")
        if character == "," and not depth:
            items.append("")
        else:
            items[-1] += character
    return [item.strip() for item in items if item]
