"""The coordinator: hands rows to workers, and is the only writer to the store."""

import contextlib
import itertools
import math
import numbers
import queue
import threading
import time
from collections import Counter, deque
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from warpwave.backends.base import format_bytes
from warpwave.core import Problem, Target, UnsupportedError
from warpwave.errors import DeviceError, missing_extra
from warpwave.ops import get_op
from warpwave.results import store
from warpwave.results.lookup import Lookup
from warpwave.results.result import Result
from warpwave.tuning.job import Job
from warpwave.tuning.keeping import finished_result, keep
from warpwave.tuning.outcome import Outcome
from warpwave.tuning.pool import LocalPool, Worker, WorkerPool
from warpwave.verify.routines import may_race

_LOOKAHEAD_ROWS = 24
_POLL_SECONDS = 0.25
# A row that has been on this many workers when they were lost is taken for the cause.
_MAX_LOSSES = 3


@dataclass(frozen=True)
class Recorded:
    """What a recording knows of a problem."""

    library: str | None = None
    group: Sequence[Problem] = ()  # the others that its result is to serve


def tune_problems(
    problems: Iterable[Problem],
    *,
    devices: Sequence[str] = (),
    budget: float | None = None,
    retune: bool = False,
    dry_run: bool = False,
    scheduler: str | None = None,
    recorded: Mapping[Problem, Recorded] | None = None,
) -> Generator[Outcome, None, None]:
    """One outcome for each problem, as they finish. A result is stored before it is yielded.

    Closing the generator stops the workers.
    """
    require_budget(budget)
    if not dry_run:
        store.require_writable()
    with contextlib.closing(_pool(devices, scheduler)) as pool:
        yield from Coordinator(pool, budget, retune, dry_run, recorded or {}).run(problems)


def require_budget(budget: object) -> None:
    if budget is not None and not (isinstance(budget, numbers.Real) and float(budget) > 0):
        raise ValueError(f"budget={budget!r}: expected a positive number of seconds")


def job_for(
    problem: Problem, target: Target, budget: float | None, group: Iterable[Problem] = ()
) -> Job:
    """The search starts with what serves now, so that no budget is too small to do as well."""
    op, lookup = get_op(problem.op), Lookup(problem, target)
    served = dict.fromkeys((problem, *map(op.bucket, group), *op.neighbours(problem)))
    try:
        choices = [lookup.untuned(one).variant for one in served]
    except (IndexError, DeviceError):  # it has no candidate, which its search will report
        return Job(op, problem, budget=budget)
    untuned = [v for v in dict.fromkeys(choices) if op.variant(v.name, problem, target)]
    seeds = (lookup.choose(problem).variant, *untuned[:1], *lookup.nearest(problem))
    return Job(op, problem, budget=budget, seeds=seeds, untuned=tuple(untuned))


def _raced_another(result: Result, library: str | None, target: Target) -> bool:
    """Then it cannot say whether the routine of the recorded library should serve."""
    if not (library and result.baseline) or result.baseline.library == library:
        return False
    return may_race(get_op(result.problem.op), library, target)


def _pool(devices: Sequence[str], scheduler: str | None) -> WorkerPool:
    if scheduler is None:
        return LocalPool(devices)
    try:
        from warpwave.tuning.cluster import ClusterPool
    except ImportError:
        raise missing_extra("--scheduler", "cluster") from None
    return ClusterPool(scheduler, devices)


class Coordinator:
    def __init__(
        self,
        pool: WorkerPool,
        budget: float | None,
        retune: bool,
        dry_run: bool,
        recorded: Mapping[Problem, Recorded],
    ) -> None:
        self._recorded = recorded
        self._pool, self._budget, self._retune, self._dry_run = pool, budget, retune, dry_run
        self._waiting: deque[Problem] = deque()
        self._idle: deque[Worker] = deque()
        self._busy: dict[Worker, Problem] = {}
        self._finished: queue.SimpleQueue[tuple[Worker, Outcome | Exception]] = queue.SimpleQueue()
        self._kinds: dict[Target, str] = {}  # a worker's name for each model of device
        self._disturbed: set[Worker] = set()  # found busy, so unstable rows stay as they are
        self._losses: Counter[Problem] = Counter()
        self._last_loss = "no worker has joined the cluster"

    def run(self, problems: Iterable[Problem]) -> Iterator[Outcome]:
        self._waiting.extend(problems)
        give_up = math.inf
        while self._waiting or self._busy:
            for worker in self._pool.new_workers():
                self._idle.append(worker)
                self._kinds.setdefault(worker.target, worker.name)
            if self._idle or self._busy:
                give_up = math.inf
            else:
                give_up = min(give_up, time.monotonic() + self._pool.patience_seconds)
            is_stranded = time.monotonic() >= give_up
            while self._waiting and (self._idle or is_stranded):
                if outcome := self._assign(self._waiting.popleft()):
                    yield outcome
            if (self._waiting or self._busy) and (outcome := self._collect()):
                yield outcome

    def _assign(self, problem: Problem) -> Outcome | None:
        """Starts a row on a worker, unless it can be settled here."""
        op = get_op(problem.op)
        try:
            op.require_supported(problem)
        except UnsupportedError as error:
            return Outcome(problem, "failed", reason=str(error))
        unstable, recorded = None, self._recorded.get(problem, Recorded())
        for target, name in () if self._retune else self._kinds.items():
            result = finished_result(problem, target)
            if result and not _raced_another(result, recorded.library, target):
                if not self._may_improve(result):
                    return Outcome(problem, "cached", name, result)
                unstable = result
        if not self._idle:
            return Outcome(problem, "failed", reason=self._last_loss)
        worker = self._idle[0]
        if (needed := op.bytes_moved(problem)) > worker.memory_bytes:
            reason = (
                f"too large for the memory of {worker.name}: its operands take"
                f" {format_bytes(needed)} and the device has {format_bytes(worker.memory_bytes)}"
            )
            return Outcome(problem, "failed", worker.name, reason=reason)
        if self._dry_run:
            self._idle.rotate(-1)
            return Outcome(problem, "planned", worker.name)
        upcoming = itertools.islice(self._waiting, _LOOKAHEAD_ROWS)
        job = replace(
            job_for(problem, worker.target, self._budget, recorded.group),
            recorded_from=recorded.library,
            unstable=unstable,
            upcoming=tuple(other for other in upcoming if other.op == problem.op),
        )
        self._busy[self._idle.popleft()] = problem
        threading.Thread(target=self._work, args=(worker, job), daemon=True).start()
        return None

    def _may_improve(self, result: Result) -> bool:
        """Whether to tune a stored row again, since its times are unstable."""
        if not result.disturbance or self._dry_run or not self._idle:
            return False
        return self._idle[0].target.key == result.device and self._idle[0] not in self._disturbed

    def _work(self, worker: Worker, job: Job) -> None:
        try:
            self._finished.put((worker, worker.tune(job)))
        except Exception as error:
            self._finished.put((worker, error))

    def _collect(self) -> Outcome | None:
        try:
            worker, ending = self._finished.get(timeout=_POLL_SECONDS)
        except queue.Empty:
            return None
        problem = self._busy.pop(worker)
        if isinstance(ending, DeviceError):
            return self._after_loss(problem, ending)
        if isinstance(ending, Exception):
            raise ending
        if ending.status == "cached":
            self._disturbed.add(worker)
        self._idle.append(worker)
        return keep(ending, worker.target)

    def _after_loss(self, problem: Problem, error: DeviceError) -> Outcome | None:
        self._last_loss = str(error)
        self._losses[problem] += 1
        if self._losses[problem] >= _MAX_LOSSES:
            return Outcome(problem, "failed", reason=f"tried {_MAX_LOSSES} times: {error}")
        self._waiting.appendleft(problem)
        return None
