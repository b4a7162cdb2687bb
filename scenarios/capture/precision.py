"""Runs a half-precision network in float32 for a moment, with room for only one layer more."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, ModuleList

from dpaudit.core import devices

_HALF = (torch.bfloat16, torch.float16)


def in_float32[Result](network: Module, run: Callable[[], Result]) -> Result | None:
    """`run`, with each layer's weights in float32 while it computes, and then put back untouched.

    None where the weights are quantized or offloaded, or where even one layer more does not fit.
    """
    if getattr(network, "is_quantized", False) or any(weight.is_meta for weight in network.parameters()):
        return None
    with ExitStack() as stack:
        for unit in _units(network):
            widening = _Widening(unit)
            stack.callback(widening.restore)
            stack.enter_context(unit.register_forward_pre_hook(widening.widen))
            stack.enter_context(unit.register_forward_hook(widening.restore, always_call=True))
        try:
            return run()
        except (RuntimeError, MemoryError) as error:
            if not devices.out_of_memory(error):
                raise
            return None


class _Widening:
    def __init__(self, unit: Module) -> None:
        tensors = (*unit.parameters(), *unit.buffers())
        self._halves = [(tensor, tensor.data) for tensor in tensors if tensor.dtype in _HALF]

    def widen(self, _unit: Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        with torch.inference_mode(False):
            for tensor, half in self._halves:
                tensor.data = half.float()
        return tuple(x.float() if isinstance(x, Tensor) and x.dtype in _HALF else x for x in inputs)

    def restore(self, *_: Any) -> None:
        for tensor, half in self._halves:
            tensor.data = half


def _units(module: Module) -> Iterator[Module]:
    """The layers of each stack, and outside them each module that has no parts."""
    for child in module.children():
        if isinstance(module, ModuleList) or not any(child.children()):
            yield child
        else:
            yield from _units(child)
