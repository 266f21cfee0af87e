"""A user's `-D` options as a header, to be read after ours and the compiler's own.

On the command line they would come first, and `-DT=float` would rewrite every `template <class T>`.
"""

import contextlib
import itertools
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

_DEFINES, _UNDEFINES = ("-D", "--define-macro"), ("-U", "--undefine-macro")
_OPTION = re.compile(
    rf"({'|'.join(_DEFINES + _UNDEFINES)})[= ]?([A-Za-z]\w*)(\([^)]*\))?(?:=(.*))?", re.ASCII
)


def split_macros(options: Iterable[str]) -> tuple[str, list[str]]:
    """The header's text, and the options that remain.

    NDEBUG and names that start with an underscore remain, since they are meant for the headers.
    """
    definitions: dict[str, str] = {}
    remaining: list[str] = []
    words = iter(options)
    for word in words:
        # With its value, which after -Xclang and its like is another program's option.
        has_value = word in _DEFINES + _UNDEFINES or bool(re.fullmatch(r"-X\w+", word))
        option = [word, *itertools.islice(words, has_value)]
        match = _OPTION.fullmatch(" ".join(option).lstrip())
        if not match or match[2] == "NDEBUG":
            remaining += option
        elif match[1] in _UNDEFINES:
            definitions.pop(match[2], None)
            remaining += option
        else:
            definitions[match[2]] = f"{match[3] or ''} {1 if match[4] is None else match[4]}"
    return "".join(
        f'#undef {name}\n#line 1 "<command line>"\n#define {name}{rest}\n\n'
        for name, rest in definitions.items()
    ), remaining


@contextlib.contextmanager
def macros_header(options: Iterable[str]) -> Iterator[tuple[Path, list[str]]]:
    """As `split_macros`, with the header in a temporary file."""
    text, remaining = split_macros(options)
    with tempfile.TemporaryDirectory() as folder:
        (header := Path(folder, "ww-macros.h")).write_text(text, encoding="utf-8")
        yield header, remaining
