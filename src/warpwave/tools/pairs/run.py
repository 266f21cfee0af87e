"""Hands a tree's programs to threads or to a cluster, and saves each outcome as it comes."""

import contextlib
import hashlib
import importlib.metadata
import os
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import replace
from typing import Any, Protocol

from warpwave.compile.limited import stop_all
from warpwave.errors import missing_extra
from warpwave.tools.pairs.confinement import TreeProgram
from warpwave.tools.pairs.journal import Journal
from warpwave.tools.pairs.pairing import Outcome, Targets, pair_up, tools
from warpwave.tools.pairs.tree import Tree

_POLL_SECONDS = 1.0
_STOP_SECONDS = 0.05


class WorkerPool(Protocol):
    is_remote: bool

    def capacity(self) -> int:
        """The files to have under way. Raises Error if none can be."""

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]: ...

    def result(self, future: Future[Any]) -> Any: ...

    def close(self) -> None: ...


class _ThreadPool:
    """They suffice, since the compilers are processes."""

    is_remote = False

    def __init__(self, jobs: int) -> None:
        self._jobs, self._pool = jobs, ThreadPoolExecutor(jobs)
        self._unfinished: set[Future[Any]] = set()

    def capacity(self) -> int:
        return 2 * self._jobs

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        self._unfinished.add(future := self._pool.submit(function, *arguments))
        future.add_done_callback(self._unfinished.discard)
        return future

    def result(self, future: Future[Any]) -> Any:
        return future.result()

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        while wait(self._unfinished.copy(), _STOP_SECONDS).not_done:
            stop_all()


@contextlib.contextmanager
def open_pool(jobs: int | None, scheduler: str | None) -> Iterator[WorkerPool]:
    pool: WorkerPool
    if scheduler is None:
        pool = _ThreadPool(jobs or len(os.sched_getaffinity(0)))
    else:
        try:
            from warpwave.tools.pairs.cluster import DaskPool
        except ImportError:
            raise missing_extra("--scheduler", "cluster") from None
        pool = DaskPool(scheduler, jobs)
    with contextlib.closing(pool):
        yield pool


def describe_run(targets: Targets, pool: WorkerPool) -> str:
    """All that a file's outcome depends on, apart from its program. Raises if a tool is missing."""
    asked = pool.submit(tools)
    while wait([asked], _POLL_SECONDS).not_done:
        pool.capacity()
    return repr((importlib.metadata.version("warpwave"), targets, pool.result(asked)))


def compile_tree(
    tree: Tree, targets: Targets, run: str, pool: WorkerPool, journal: Journal
) -> Iterator[bool]:
    """Yields once for each file: whether the journal had it from an earlier run."""
    under_way: dict[Future[Outcome], tuple[str, str]] = {}

    def collect() -> Iterator[bool]:
        for future in wait(under_way, _POLL_SECONDS, FIRST_COMPLETED).done:
            (source, input_hash), outcome = under_way.pop(future), pool.result(future)
            journal.save(source, input_hash if outcome.is_reusable else "", outcome)
            yield False

    for source in tree.sources:
        try:
            program = tree.program(source)
        except ValueError as error:
            journal.save(source, "", Outcome(failure=str(error)))
            yield False
            continue
        if journal.has(source, input_hash := _input_hash(program, run)):
            yield True
            continue
        while len(under_way) >= pool.capacity():
            yield from collect()
        program = program if pool.is_remote else replace(program, shipped_headers=None)
        under_way[pool.submit(pair_up, program, targets)] = source, input_hash
    while under_way and pool.capacity():
        yield from collect()


def _input_hash(program: TreeProgram, run: str) -> str:
    setting = run, program.options, program.found_includes, program.bounds
    digest = hashlib.sha256(ascii(setting).encode())
    for contents in (program.source, *(program.shipped_headers or {}).values()):
        digest.update(hashlib.sha256(contents).digest())
    return digest.hexdigest()
