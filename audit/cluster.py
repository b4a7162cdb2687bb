"""Runs jobs on a Ray cluster. Workers need dpaudit installed, and no shared files."""

import io
import itertools
import logging
import os
import random
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from dpaudit import plugins
from dpaudit.core import extras
from dpaudit.core.errors import DpauditError, InputError, RunError, describe
from dpaudit.core.workers import LOCAL, Needs, Workers

_RETRIES = 5
_held: dict[str, Any] = {}
"""On a worker: the shared value of the last job, so that a model is unpacked once."""


@contextmanager
def workers(address: str | None) -> Iterator[Workers]:
    """This process for None, a new Ray on this machine for "local", or else the cluster at `address`."""
    if address is None:
        yield LOCAL
        return
    extras.require("ray", "ray")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "error")
    if address == "local":
        # Despite its name this holds on Linux too. It keeps Ray, and the states that it holds, on loopback.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    import ray

    if ours := not ray.is_initialized():
        _connect(address)
    try:
        yield _Ray()
    finally:
        if ours:
            ray.shutdown()


def _connect(address: str) -> None:
    from unittest import mock

    import ray

    try:
        _require_listener(address)
        # With the dashboard and statistics both off, a new head node still starts the dashboard's process,
        # only for it to ask the cloud's metadata service where it is. Ray has no setting against that.
        with mock.patch("ray._private.node.Node.start_api_server"):
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise RunError(f"can't reach Ray at {address} ({describe(error)})") from error


def _require_listener(address: str) -> None:
    """Ray itself would go on retrying a wrong address for many minutes."""
    import socket
    from urllib.parse import urlsplit

    if address not in ("local", "auto"):
        place = urlsplit(address if "://" in address else f"//{address}")
        if place.port is None:
            raise ValueError('the address must be HOST:PORT, "auto" or "local"')
        socket.create_connection((place.hostname, place.port), timeout=10).close()


class _Ray(Workers):
    remote = True

    def require_fresh_noise(self, function: object) -> None:
        import numpy as np
        import ray

        class Inspector(ray.cloudpickle.CloudPickler):
            def persistent_id(self, value: object) -> None:
                if isinstance(value, random.Random | np.random.BitGenerator | np.random.RandomState):
                    raise InputError(
                        "the function holds a random generator, so every Ray worker would repeat the same "
                        "noise. Give it a parameter named rng, or leave out --ray"
                    )

        with _sending():
            Inspector(io.BytesIO()).dump(function)  # type: ignore[no-untyped-call]

    def map[Shared, Job, Result](
        self,
        function: Callable[[Shared, Job], Result],
        shared: Shared,
        jobs: Iterable[Job],
        needs: Needs = "process",
    ) -> Iterator[Result]:
        """A job whose worker dies is run again elsewhere, from the same seed."""
        import ray

        with _sending():
            # In a list, the reference reaches the worker unopened.
            parcel = [ray.put((plugins.snapshot(), shared))]
        resources = ray.cluster_resources()
        gpus = int(needs == "model" and "GPU" in resources)
        task = ray.remote(num_cpus=1, num_gpus=gpus, max_retries=_RETRIES, max_calls=0)(_run)
        waiting = (task.remote(function, parcel, job) for job in jobs)
        running = deque(itertools.islice(waiting, 2 * int(resources.get("CPU", 1)) + 2))
        try:
            while running:
                result = ray.get(running.popleft())
                running.extend(itertools.islice(waiting, 1))
                yield result
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", error)
            raise (
                cause
                if isinstance(cause, DpauditError)
                else RunError(f"a Ray worker failed: {describe(cause)}")
            ) from error
        finally:
            # A call to a Ray that has been shut down would start another.
            for reference in running if ray.is_initialized() else ():
                ray.cancel(reference)


@contextmanager
def _sending() -> Iterator[None]:
    """Users' modules travel as code, since a worker may not have them."""
    import ray

    for name in plugins.foreign_modules():
        ray.cloudpickle.register_pickle_by_value(sys.modules[name])  # type: ignore[no-untyped-call]
    try:
        yield
    except TypeError as error:
        raise InputError(f"the mechanism can't be sent to Ray's workers ({describe(error)})") from error


def _run(function: Callable[[Any, Any], Any], parcel: list[Any], job: Any) -> Any:
    import ray

    if (name := parcel[0].hex()) not in _held:
        _held.clear()
        plugins.load()
        registered, _held[name] = ray.get(parcel[0])
        plugins.restore(registered)
    return function(_held[name], job)
