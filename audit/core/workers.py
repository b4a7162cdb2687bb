"""Where independent jobs run. Every job carries its own seed, so the place never changes a result."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import lru_cache, partial
from typing import Any, Literal

from dpaudit.core import forking

Needs = Literal["process", "core", "thread", "model"]
"""What one job needs to itself: a process, only a thread, or a device that holds a model. A job that runs
none of a user's code may ask for a core, and then runs in a copy of this process."""

_THREADS = min(8, os.cpu_count() or 1)


class Workers:
    """This process. `dpaudit.cluster` has the subclass that uses Ray."""

    remote = False

    def require_fresh_noise(self, function: object) -> None:
        """Refuse a function whose copies on the workers would repeat each other's draws. Here it has none."""

    def map[Shared, Job, Result](
        self,
        function: Callable[[Shared, Job], Result],
        shared: Shared,
        jobs: Iterable[Job],
        needs: Needs = "process",
    ) -> Iterator[Result]:
        """`function(shared, job)` for each job, in order."""
        work = partial(function, shared)
        if needs == "thread":
            with ThreadPoolExecutor(_THREADS) as pool:
                yield from pool.map(work, jobs)
        elif needs == "core":
            yield from forking.spread(work, list(jobs))
        else:
            yield from map(work, jobs)


LOCAL = Workers()


def behind[Job, Result](work: Callable[[Job], Result], jobs: Iterable[Job]) -> Iterator[Result]:
    """`work(job)` for each job, in order, on another thread while this one makes the next job."""
    pending: list[Future[Result]] = []
    with ThreadPoolExecutor(1) as pool:
        for job in jobs:
            pending.append(pool.submit(work, job))
            if len(pending) > 1:
                yield pending.pop(0).result()
        yield from (future.result() for future in pending)


def one_thread() -> AbstractContextManager[Any]:
    """Hold BLAS and OpenMP to one thread, so that sums round alike however many cores there are."""
    return _thread_pools(len(sys.modules)).limit(limits=1)


@lru_cache(maxsize=1)
def _thread_pools(_modules: int) -> Any:
    """Finding the pools takes milliseconds, so it is done again only after an import."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
