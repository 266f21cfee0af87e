"""A forked child has only the thread that forked. What another thread held stays locked in it."""

import contextlib
import os
import threading

from warpwave.errors import DeviceError

SPAWN_ADVICE = 'start the process with multiprocessing\'s "spawn" or "forkserver" method'


class _Calls(contextlib.ContextDecorator):
    """Surrounds all work that may hold a lock: ours, a compiler's or a runtime's."""

    def __init__(self) -> None:
        self._threads: list[int] = []
        self._was_cut_off = False

    def __enter__(self) -> None:
        if self._was_cut_off:
            raise DeviceError(
                "this process was forked while another thread was in a call of warpwave,"
                f" so a call here would wait for ever: {SPAWN_ADVICE}"
            )
        self._threads.append(threading.get_ident())

    def __exit__(self, *exception: object) -> None:
        self._threads.remove(threading.get_ident())

    def after_fork(self) -> None:
        self._was_cut_off |= bool(set(self._threads) - {threading.get_ident()})


in_call = _Calls()
os.register_at_fork(after_in_child=in_call.after_fork)
