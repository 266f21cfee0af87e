"""A problem: all that selects a kernel, as named fields."""

import dataclasses
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

# Kernels count rows and columns in 32 bits, and round them up to whole tiles.
MAX_SIZE = 2**31 - 2**16

Value = int | bool | str | None


class FieldError(ValueError):
    """A field is missing, unknown, or holds something that is no value of it."""

    def __init__(self, field: str, value: object, reason: str) -> None:
        super().__init__(field, value, reason)
        self.field, self.value, self.reason = field, value, reason

    def __str__(self) -> str:
        return f"{self.field}={self.value!r}: {self.reason}"


class UnsupportedError(ValueError):
    """The problem is well formed, but no kernel computes it."""


@dataclass(frozen=True)
class Problem:
    """Subclasses declare their fields with `field`. Only the sizes lack defaults."""

    op: ClassVar[str]

    @classmethod
    def field_names(cls) -> list[str]:
        return [declared.name for declared in dataclasses.fields(cls)]

    @classmethod
    def size_names(cls) -> list[str]:
        return [f.name for f in dataclasses.fields(cls) if f.default is dataclasses.MISSING]

    @classmethod
    def parse(cls, given: Mapping[str, object]) -> Self:
        """From text or values by field name. A blank field takes its default."""
        names = cls.field_names()
        for name in given.keys() - {"op", *names}:
            raise FieldError(name, given[name], f"{cls.op} has the fields {', '.join(names)}")
        values = {}
        for declared in dataclasses.fields(cls):
            value = given.get(declared.name)
            if value is not None and str(value).strip():
                try:
                    values[declared.name] = declared.metadata["parse"](value)
                except ValueError as error:
                    raise FieldError(declared.name, value, str(error)) from None
            elif declared.default is dataclasses.MISSING:
                raise FieldError(declared.name, "", "a size is required")
        return cls(**values)

    @property
    def is_empty(self) -> bool:
        return not all(getattr(self, name) for name in self.size_names())

    @property
    def leading_size(self) -> tuple[str, int]:
        """What a chart of many problems runs along: the size that varies most in service."""
        name = self.size_names()[0]
        return name, getattr(self, name)

    def fields(self) -> dict[str, Value]:
        return {"op": self.op, **{name: getattr(self, name) for name in self.field_names()}}

    def __str__(self) -> str:
        """The notation of `--problem`, without the fields that have their default."""
        own = {name: getattr(self, name) for name in self.field_names()}
        shown = {name: own[name] for name in self.size_names()}
        # A default may follow from other fields, as that of `out_dtype` does from `dtype`.
        for _ in range(2):
            try:
                implied = vars(type(self)(**shown))
            except ValueError:  # those rule a default out
                implied = {}
            shown |= {name: value for name, value in own.items() if value != implied.get(name)}
        return ",".join(f"{name}={value}" for name, value in own.items() if name in shown)


def field(parse: Callable[[Any], Value], default: Any = dataclasses.MISSING) -> Any:
    """Declares a problem's field. `parse` raises a ValueError that says what it expected."""
    return dataclasses.field(default=default, metadata={"parse": parse})


def parse_size(value: object) -> int:
    # Spreadsheets write 4096.0 and 4096.00. "4.000" is left out: it may well mean 4000.
    match = re.fullmatch(r"\+?(\d{1,18})(\.0{0,2}|\.0{4,})?", str(value).strip(), re.ASCII)
    if not match or int(match[1]) < 1:
        raise ValueError("expected a positive whole number without separators, such as 4096")
    return int(match[1])


def parse_pair(value: object) -> str:
    """Down and across, as in 3x5. A single number is both."""
    match = re.fullmatch(r"(\d{1,9})(?:\.0|\s*[x×]\s*(\d{1,9}))?", str(value).strip().lower(), re.A)
    if not match:
        raise ValueError("expected a whole number, or two as in 3x5")
    return f"{int(match[1])}x{int(match[2] or match[1])}"


class Pair(NamedTuple):
    y: int
    x: int

    @classmethod
    def of(cls, text: str) -> Self:
        return cls(*map(int, text.split("x")))

    def __str__(self) -> str:
        return f"{self.y}x{self.x}"


def parse_flag(value: object) -> bool:
    text = str(value).strip().lower()
    if text in ("true", "yes", "y", "t", "1", "1.0"):
        return True
    if text in ("false", "no", "n", "f", "0", "0.0", "none"):
        return False
    raise ValueError("expected true or false")


def parse_choice(*names: str | None) -> Callable[[object], str | None]:
    by_text = {str(name).lower(): name for name in names}

    def parse(value: object) -> str | None:
        text = str(value).strip().lower()
        if text not in by_text:
            raise ValueError(f"expected one of {', '.join(by_text)}")
        return by_text[text]

    return parse
