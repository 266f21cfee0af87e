"""XLA's C interface for foreign functions (xla/ffi/api/c_api.h), in ctypes.

A handler in C would need a compiler on the user's machine. The structs below list only the members
that we use and those before them, which are the same from version 0.1 of the interface on.
"""

import _thread
import ctypes
import operator
import threading
from collections.abc import Callable, Generator
from ctypes import POINTER, Structure, c_char_p, c_int, c_int64, c_size_t, c_uint32, c_void_p
from typing import Any

import jax

_HEADER = (("struct_size", c_size_t), ("extension", c_void_p))
_METADATA_EXTENSION, _COMMAND_BUFFER_COMPATIBLE = 1, 1
_CANCELLED, _INTERNAL = 1, 13
# XLA takes any version from 0.1 up to its own.
_VERSION = 0, 1
# The places of functions in `XLA_FFI_Api`.
_ERROR_CREATE, _STREAM_GET, _DEVICE_ORDINAL_GET = 0, 4, 17
_Handler = ctypes.CFUNCTYPE(c_void_p, c_void_p)
# These return at once, so they keep the GIL.
_ApiFunction = ctypes.PYFUNCTYPE(c_void_p, c_void_p)
_handlers: list[Any] = []  # XLA holds only their addresses


class _Version(Structure):
    _fields_ = (*_HEADER, ("major", c_int), ("minor", c_int))


class _Metadata(Structure):
    _fields_ = (("struct_size", c_size_t), ("version", _Version), ("traits", c_uint32))


class _Extension(Structure):
    _fields_ = (
        *(("struct_size", c_size_t), ("type", c_int), ("next", c_void_p)),
        ("metadata", POINTER(_Metadata)),
    )


class _Api(Structure):
    _fields_ = (
        *_HEADER,
        *(("version", _Version), ("internal", c_void_p)),
        ("functions", _ApiFunction * (_DEVICE_ORDINAL_GET + 1)),
    )


class _Buffer(Structure):
    _fields_ = (*_HEADER, ("dtype", c_int), ("data", c_size_t))


class _Buffers(Structure):
    _fields_ = (*_HEADER, ("size", c_int64), ("types", c_void_p), ("items", POINTER(c_size_t)))


class _Text(Structure):
    _fields_ = (("start", c_void_p), ("size", c_size_t))


class _Attributes(Structure):
    _fields_ = (
        *_HEADER,
        *(("size", c_int64), ("types", c_void_p), ("names", c_void_p)),
        ("texts", POINTER(POINTER(_Text))),
    )


class _Question(Structure):
    """The arguments of the functions that say one thing about the call's context."""

    _fields_ = (*_HEADER, ("context", c_void_p), ("answer", c_size_t))


class _ErrorArguments(Structure):
    _fields_ = (*_HEADER, ("message", c_char_p), ("code", c_int))


class _Refusal(Exception):
    """Holds an error that XLA made, and gets back."""


_word_at, _DATA = c_size_t.from_address, _Buffer.data.offset
_QUESTION_SIZE = ctypes.sizeof(_Question)


class Frame(Structure):
    """One execution of a custom call that has a single attribute, of text."""

    _fields_ = (
        *_HEADER,
        *(("api", POINTER(_Api)), ("context", c_void_p), ("stage", c_int)),
        *(("operands", _Buffers), ("results", _Buffers), ("attributes", _Attributes)),
    )

    def text(self) -> bytes:
        text = self.attributes.texts[0][0]
        return ctypes.string_at(text.start, text.size)

    def addresses(self) -> list[int]:
        """Of the operands, and then of the results."""
        operands, results = self.operands, self.results
        buffers = operands.items[: operands.size] + results.items[: results.size]
        return [_word_at(buffer + _DATA).value for buffer in buffers]

    def stream(self) -> int:
        return self._ask(_STREAM_GET)

    def device_ordinal(self) -> int:
        return self._ask(_DEVICE_ORDINAL_GET)  # 32 bits, in the low half of the answer

    def _ask(self, function: int) -> int:
        question = _Question(_QUESTION_SIZE, None, self.context)
        if error := self.api[0].functions[function](ctypes.addressof(question)):
            raise _Refusal(error)
        return int(question.answer)


def register(name: str, platform: str, execute: Callable[[Frame], None], in_graphs: bool) -> None:
    """With `in_graphs`, XLA may capture what `execute` launches, and replay that instead."""
    _handlers.append(_Handler(_Entry(execute, in_graphs, [])))
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(_handlers[-1]), platform)


class _Entry(threading.local):
    """Resumes the calling thread's own `_serve`, and runs no Python code before that.

    Python raises a pending KeyboardInterrupt as it enters a function, ahead of any `try`. ctypes
    would swallow it and give XLA a wild pointer. A generator resumes inside its `try`.
    """

    def __init__(self, *arguments: Any) -> None:
        self.send = _serve(*arguments).send
        self.send(None)

    __call__ = property(operator.attrgetter("send"))


def _serve(
    execute: Callable[[Frame], None], in_graphs: bool, apis: list[_Api]
) -> Generator[int | None, Any, None]:
    """Takes the addresses of frames, and answers each with None or an error."""
    answer = None
    while True:
        try:
            while True:
                frame = Frame.from_address((yield answer))
                answer = None
                if not apis and frame.api:  # an interrupted resumption loses its frame
                    apis.append(frame.api[0])
                if not (frame.extension and _give_metadata(frame.extension, in_graphs)):
                    execute(frame)
        except GeneratorExit:
            return
        except _Refusal as refusal:
            (answer,) = refusal.args
        except BaseException as error:
            if apis:
                answer = _error(apis[0], error)
            else:  # before its first frame XLA can be told nothing, so interrupt its caller
                threading.Timer(0.01, _thread.interrupt_main).start()


def _give_metadata(address: int, in_graphs: bool) -> bool:
    extension = _Extension.from_address(address)
    if extension.type != _METADATA_EXTENSION:
        return False
    metadata = extension.metadata[0]
    metadata.version = _Version(ctypes.sizeof(_Version), None, *_VERSION)
    metadata.traits = _COMMAND_BUFFER_COMPATIBLE * in_graphs
    return True


def _error(api: _Api, error: BaseException) -> int:
    message = f"warpwave: {type(error).__name__}: {error}".encode(errors="replace")
    code = _INTERNAL if isinstance(error, Exception) else _CANCELLED
    arguments = _ErrorArguments(ctypes.sizeof(_ErrorArguments), None, message, code)
    return int(api.functions[_ERROR_CREATE](ctypes.addressof(arguments)))
