"""Spreads long jobs of our own code over the cores, in copies of this process."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any

from dpaudit.core import memory
from dpaudit.core.errors import RunError

_MAX_COPIES = 4
"""Each may come to hold an attacker's whole training set."""
_work: list[Callable[[Any], Any]] = []
"""In a copy: what it does with a job. It is inherited, and so need not be pickled."""


def spread[Job, Result](work: Callable[[Job], Result], jobs: Sequence[Job]) -> Generator[Result, None, None]:
    """`work(job)` for each job, in order."""
    if (copies := min(_cores(), len(jobs), _MAX_COPIES)) < 2:
        yield from map(work, jobs)
        return
    others = set(multiprocessing.active_children())
    fork_context = multiprocessing.get_context("fork")
    with _retain_all_objects(), ProcessPoolExecutor(copies, fork_context, _start, (work,)) as pool:
        try:
            # Python warns of the libraries' idle thread pools, which a copy that keeps to one thread avoids.
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                results = pool.map(_run, jobs)
            yield from results
        except BrokenExecutor as error:
            raise RunError("a worker process was killed, perhaps for want of memory") from error
        except BaseException:
            for copy in set(multiprocessing.active_children()) - others:
                copy.kill()
            raise


@contextmanager
def _retain_all_objects() -> Iterator[None]:
    """Hold a reference to every object that the garbage collector tracks, so that no worker finalizes one.

    A forked worker clears its inherited `atexit` callbacks and collects its inherited garbage. The destructor
    of a native object, such as Ray's gRPC client, then signals threads that only the parent has, and crashes.
    """
    tracked_objects = gc.get_objects()
    try:
        yield
    finally:
        tracked_objects.clear()


def _cores() -> int:
    """Only Linux copies a process safely, and CUDA does not survive it."""
    torch = sys.modules.get("torch")
    if sys.platform != "linux" or multiprocessing.current_process().daemon:
        return 1
    return 1 if torch and torch.cuda.is_initialized() else len(os.sched_getaffinity(0))


def _start(work: Callable[[Any], Any]) -> None:
    _work[:] = [work]
    memory.keep_freed()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run(job: Any) -> Any:
    return _work[0](job)
