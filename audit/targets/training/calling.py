"""Calls a user's loop, and leaves the process as it was."""

import io
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any
from unittest import mock

import torch
from torch.utils.data import DataLoader

from dpaudit.core.errors import InputError
from dpaudit.runtime.sandbox.diagnosis import describe_blocked_write

Train = Callable[[Any], Any]


def call(train: Train, dataset: Any) -> Any:
    """What `train` returns. It can't end the process, which would pass for a clean result."""
    try:
        with torch.enable_grad():
            return train(dataset)
    except SystemExit as error:
        # Lightning answers Ctrl-C with sys.exit.
        if isinstance(error.__context__, KeyboardInterrupt):
            raise error.__context__ from None
        raise InputError(f"train called sys.exit({error.code!r}). It must return") from error
    except Exception as error:
        if description := describe_blocked_write(error):
            raise InputError(f"train {description}") from error
        raise


@contextmanager
def silenced() -> Iterator[None]:
    """The first call has said it all, and there may be hundreds more."""
    level = logging.root.manager.disable
    logging.disable(max(level, logging.WARNING))
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()):
            yield
    finally:
        logging.disable(level)


@contextmanager
def loaders_in_process() -> Iterator[None]:
    """Workers would read copies of the data set, out of sight. Without them the batches are the same."""
    original = DataLoader.__iter__

    def iterate(loader: DataLoader[Any]) -> Any:
        kept = loader.num_workers, loader.timeout
        loader.num_workers, loader.timeout = 0, 0
        try:
            return original(loader)
        finally:
            loader.num_workers, loader.timeout = kept

    with mock.patch.object(DataLoader, "__iter__", iterate):
        yield
