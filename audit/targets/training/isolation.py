"""Runs a training check in the sandbox, with the torch settings of the calling thread."""

import sys
from collections.abc import Callable
from contextlib import ExitStack

import torch

from dpaudit.runtime.hub_timeouts import limit_hub_timeouts
from dpaudit.runtime.sandbox.runner import run_in_sandbox


def run_isolated[Result](function: Callable[[], Result]) -> Result:
    """Return `function()`, which may run on another thread and cannot change an existing file."""
    default_device = torch.get_default_device()
    cuda_device_index = torch.cuda.current_device() if torch.cuda.is_initialized() else None
    autocast_dtypes = {
        device_type: torch.get_autocast_dtype(device_type)
        for device_type in ("cpu", "cuda")
        if torch.is_autocast_enabled(device_type)
    }

    def call_with_thread_settings() -> Result:
        with ExitStack() as stack:
            if default_device.type != "cpu":
                stack.enter_context(default_device)
            if cuda_device_index is not None:
                stack.enter_context(torch.cuda.device(cuda_device_index))
            for device_type, dtype in autocast_dtypes.items():
                stack.enter_context(torch.autocast(device_type, dtype))
            return function()

    if torch.accelerator.is_available():
        _start_autograd_threads()
    try:
        with limit_hub_timeouts():
            return run_in_sandbox(call_with_thread_settings)
    finally:
        _discard_compiler_threads()


def _discard_compiler_threads() -> None:
    """Make `torch.compile` start a new thread pool, since threads from the sandbox stay restricted."""
    if async_compile := sys.modules.get("torch._inductor.async_compile"):
        async_compile.AsyncCompile.pool.cache_clear()


def _start_autograd_threads() -> None:
    """The first backward pass starts a permanent thread for each GPU, which must not inherit the sandbox."""
    with torch.inference_mode(False), torch.enable_grad():
        torch.ones((), device="cpu", requires_grad=True).backward()
