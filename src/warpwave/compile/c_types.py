"""C++ and OpenCL C types as text: one spelling for each, and the NumPy type of the plain ones."""

import re

_ALIASES = {
    **dict.fromkeys(("half", "nv_half", "__nv_half", "_Float16"), "__half"),
    **dict.fromkeys(("half2", "nv_half2", "__nv_half2"), "__half2"),
    **dict.fromkeys(("nv_bfloat16", "__hip_bfloat16", "__bf16"), "__nv_bfloat16"),
    **dict.fromkeys(("nv_bfloat162", "__hip_bfloat162"), "__nv_bfloat162"),
    **dict.fromkeys(("cuComplex", "cuFloatComplex"), "float2"),
    "cuDoubleComplex": "double2",
    "int8_t": "signed char",
    "int16_t": "short",
    "int32_t": "int",
    **dict.fromkeys(("int64_t", "ptrdiff_t", "intptr_t"), "long"),
    **dict.fromkeys(("uint8_t", "uchar"), "unsigned char"),
    **dict.fromkeys(("uint16_t", "ushort"), "unsigned short"),
    **dict.fromkeys(("uint32_t", "uint"), "unsigned int"),
    **dict.fromkeys(("uint64_t", "ulong", "size_t", "uintptr_t"), "unsigned long"),
    "false": "0",
    "true": "1",
    **dict.fromkeys(("const", "volatile", "restrict", "__restrict", "__restrict__", "struct"), ""),
}
# Without their signs. `char` is left out, since a pointer to it may mean any bytes.
_DTYPES = {
    "bool": "bool",
    "short": "int16",
    "int": "int32",
    "long": "int64",
    "long long": "int64",
    "__half": "float16",
    "__nv_bfloat16": "bfloat16",
    "float": "float32",
    "double": "float64",
}
_INTEGER_TYPE = re.compile(r"(?:\b(?:unsigned|signed|short|long|int|char)\b ?)+")


def canonical(text: str) -> str:
    """Equal for the ways to write one name, such as `fill<half, 2>` and `fill<__half, 2u>`."""
    text = re.sub(r"\b(?:std|ww_\w+)::", "", text)  # the second are namespaces of our headers
    text = re.sub(r"\([\w: ]+\)(?=-?\d)", "", text)  # a demangler writes (char)1 and (Mode)1
    text = re.sub(r"\b(\d+)[uUlL]+\b", r"\1", text)
    text = " ".join(re.sub(r"\w+", lambda word: _ALIASES.get(word[0], word[0]), text).split())
    text = _INTEGER_TYPE.sub(lambda words: _integer_type(words[0].split()) + " ", text)
    return re.sub(r" ?([^\w ]) ?", r"\1", text).strip()


def _integer_type(words: list[str]) -> str:
    size = [word for word in words if word in ("char", "short", "long")] or ["int"]
    sign = [w for w in words if w == "unsigned" or (w == "signed" and size == ["char"])]
    return " ".join(sign + size)


def dtype_of(c_type: str) -> str | None:
    """The dtype of a scalar or of a pointee. None for byte pointers, structs and vectors."""
    name = canonical(c_type).removesuffix("*").removeprefix("unsigned ")
    is_byte = name in ("char", "signed char") and not is_pointer(c_type)
    return "int8" if is_byte else _DTYPES.get(name)


def is_pointer(c_type: str) -> bool:
    return canonical(c_type).endswith("*")


def points_to_const(c_type: str) -> bool:
    """For a type as a demangler writes it."""
    return bool(re.search(r"\bconst( volatile)?\*( \w+)*$", c_type))
