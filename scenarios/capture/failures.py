"""Loads from the hub or a folder quietly, and says what to do when that fails."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import transformers
from safetensors import SafetensorError

from dpaudit.core.errors import InputError, RunError, describe
from dpaudit.runtime.hub_timeouts import limit_hub_timeouts
from dpaudit.scenarios.capture.kernels import hub_kernels
from dpaudit.scenarios.capture.revision import download_advice

_LOADING_LOCK = threading.RLock()
"""`from_pretrained` patches transformers' classes while it runs. Two concurrent calls can restore each
other's patches, which disables weight tying for the rest of the process."""


@contextmanager
def explained_loading(kind: str, name: str, trusted: bool, *others: type[Exception]) -> Iterator[None]:
    """`others` are the further errors by which this `kind` of model's library reports a bad file."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    expected: tuple[type[Exception], ...] = (OSError, ValueError, ImportError, SafetensorError, *others)
    try:
        with _LOADING_LOCK, hub_kernels(trusted), limit_hub_timeouts():
            yield
    except InputError:
        raise
    except expected as error:
        if not trusted and ("trust_remote_code" in str(error) or "USE_HUB_KERNELS" in str(error)):
            raise InputError(
                f"{name!r} needs to run code from the hub. If you trust it, pass --trust-remote-code"
            ) from error
        raise RunError(
            f"can't load the {kind} {name!r} ({describe(error)}). {download_advice(name)}"
        ) from error
