"""What the calling thread asks of the CPU's back end, apart from a call's arguments."""

import threading


class _Caller(threading.local):
    # The most threads that its kernels may keep busy. A call with a limit ends with its kernels.
    threads: int | None = None


caller = _Caller()
