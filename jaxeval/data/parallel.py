"""Works through a reader's tasks on every core, in order and in bounded memory."""

import collections
import itertools
import math
import signal
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import TypeVar

_MAX_WORKERS = 8  # one process writes the store, and cannot keep up with more
_WORTH_PROCESSES_S = 2.0  # the least remaining work that repays starting processes
_WORKER_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    # Otherwise glibc gives a task's memory back to the system, and the next task faults each page in again.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
}
_Task = TypeVar("_Task")
_Result = TypeVar("_Result")


def runs_of(size: int, items: Iterable[_Task]) -> Iterator[list[_Task]]:
    """The items in lists of this size, of which the last may be shorter."""
    remaining = iter(items)
    while run := list(itertools.islice(remaining, size)):
        yield run


def in_threads(function: Callable[[_Task], _Result], tasks: Iterable[_Task], cores: int) -> Iterator[_Result]:
    """`map(function, tasks)`, for work that mostly runs outside Python's lock."""
    workers = min(cores, _MAX_WORKERS)
    with ThreadPoolExecutor(workers) as pool:
        yield from _in_order(pool, function, tasks, ahead=workers + 1)


def in_processes(function: Callable[[_Task], _Result], tasks: Iterable[_Task]) -> Iterator[_Result]:
    """`map(function, tasks)`, for work that Python's lock would keep to one core.

    The work stays in this process if it is short, and in a daemon process, which may start no other.
    Workers are fresh interpreters that do not run the user's script: forking is unsafe once JAX has started.
    """
    remaining, quickest = iter(tasks), math.inf
    upcoming = collections.deque(itertools.islice(remaining, 1))
    while upcoming:
        is_first, start = quickest == math.inf, time.thread_time()
        result = function(upcoming.popleft())
        quickest = min(quickest, max(time.thread_time() - start, 1e-3))
        yield result
        enough = max(math.ceil(_WORTH_PROCESSES_S / quickest), 1)
        upcoming.extend(itertools.islice(remaining, max(enough - len(upcoming), 0)))
        if len(upcoming) >= enough and not is_first:  # the first task also pays for imports
            yield from _in_pool(function, itertools.chain(upcoming, remaining))
            return


def _in_pool(function: Callable[[_Task], _Result], tasks: Iterator[_Task]) -> Iterator[_Result]:
    import multiprocessing

    from joblib.externals import loky

    workers = min(loky.cpu_count(), _MAX_WORKERS)
    if workers == 1 or multiprocessing.current_process().daemon:
        yield from map(function, tasks)
        return
    pool = loky.ProcessPoolExecutor(
        workers,
        context=loky.backend.get_context("loky"),
        env=_WORKER_ENVIRONMENT,
        initializer=signal.signal,  # Ctrl-C is left to this process, which then stops the workers
        initargs=(signal.SIGINT, signal.SIG_IGN),
    )
    with pool:
        yield from _in_order(pool, function, tasks, ahead=2 * workers)


def _in_order(
    pool: Executor, function: Callable[[_Task], _Result], tasks: Iterable[_Task], ahead: int
) -> Iterator[_Result]:
    waiting = collections.deque[Future[_Result]]()
    try:
        for task in tasks:
            waiting.append(pool.submit(function, task))
            if len(waiting) > ahead:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        for future in waiting:
            future.cancel()
