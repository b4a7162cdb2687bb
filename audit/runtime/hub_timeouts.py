"""Keeps the timeouts of Hugging Face Hub requests within the range that the operating system accepts."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

MAX_TIMEOUT_SECONDS = 2_000_000
"""About 23 days. epoll and poll take their timeout as a signed 32-bit number of milliseconds."""


@contextmanager
def limit_hub_timeouts() -> Iterator[None]:
    """Cap the timeout of every Hub request that is sent inside the block at `MAX_TIMEOUT_SECONDS`.

    Proxy configurations set `HF_HUB_ETAG_TIMEOUT` to values such as 1500000000, and httpcore2 2.19 raises
    `OverflowError` when it connects with one. huggingface_hub copies the variable into default arguments on
    import and replaces its client after a connection error, so the cap is applied to the client's class.
    """
    from huggingface_hub import get_session

    client_class = type(get_session())
    send = client_class.send

    def send_with_capped_timeouts(client: Any, request: Any, **options: Any) -> Any:
        timeouts = request.extensions.get("timeout", {})
        for phase, seconds in timeouts.items():
            if seconds is not None:
                timeouts[phase] = min(seconds, MAX_TIMEOUT_SECONDS)
        return send(client, request, **options)

    with mock.patch.object(client_class, "send", send_with_capped_timeouts):
        yield
