"""Jobs in copies of the process."""

import atexit
import gc
import multiprocessing
import os
import signal
import sys

import pytest

from dpaudit import InputError, RunError
from dpaudit.core.forking import spread

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs two cores on Linux"
)


def test_results_come_in_order_and_are_made_in_copies():
    squares, places = zip(*spread(lambda job: (job**2, os.getpid()), range(5)), strict=True)
    assert squares == (0, 1, 4, 9, 16) and os.getpid() not in places


def refuse():
    raise InputError("bad row")


@pytest.mark.parametrize(
    ("fault", "error"), [(refuse, InputError), (lambda: os.kill(os.getpid(), signal.SIGKILL), RunError)]
)
def test_a_failure_is_raised_here_and_leaves_no_copy_running(fault, error):
    steps = [lambda: None, fault, signal.pause]
    with pytest.raises(error):
        list(spread(lambda job: steps[job](), range(3)))
    assert not multiprocessing.active_children()


class ParentOnlyResource:
    """Like a native client with background threads, it crashes when a forked process finalizes it."""

    def __init__(self):
        self.owner_pid = os.getpid()

    def close(self):
        pass

    def __del__(self):
        if os.getpid() != self.owner_pid:
            os.kill(os.getpid(), signal.SIGKILL)


def test_workers_do_not_finalize_an_object_that_only_atexit_references():
    atexit.register(ParentOnlyResource().close)
    assert list(spread(abs, [-1, -2])) == [1, 2]


def test_workers_do_not_finalize_inherited_garbage():
    def collect_garbage(job):
        gc.collect()
        return job

    gc.disable()
    try:
        resource = ParentOnlyResource()
        resource.reference_cycle = resource
        del resource
        assert list(spread(collect_garbage, [1, 2])) == [1, 2]
    finally:
        gc.enable()
