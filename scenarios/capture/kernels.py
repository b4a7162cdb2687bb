"""Which kernels a network runs on: faster ones for the same formulas, and the hub's only if trusted."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import torch
from torch import Tensor
from transformers.activations import NewGELUActivation

# The number of rows that a packed weight is laid out for. Any other number works too.
_TYPICAL_ROWS = 256
# So many weights are held in float32 at a time, which keeps bfloat16's saving of memory.
_WIDENED_WEIGHTS = 2**21
_HUB_SWITCH = "USE_HUB_KERNELS"


@contextmanager
def hub_kernels(trusted: bool) -> Iterator[None]:
    """transformers downloads and runs kernels, at loading and at a layer's first call, unless told not to."""
    before = os.environ.get(_HUB_SWITCH)
    if not trusted:
        os.environ[_HUB_SWITCH] = "NO"
    try:
        yield
    finally:
        if before is None:
            os.environ.pop(_HUB_SWITCH, None)
        else:
            os.environ[_HUB_SWITCH] = before


class _PackedLinear(torch.nn.Module):
    """A linear layer on oneDNN's kernels, with its weight laid out for them once.

    torch's default float32 product goes to MKL, which leaves an AMD processor's AVX-512 unused and runs
    at under half this speed there. With only AVX2, MKL is the faster.
    """

    def __init__(self, layer: torch.nn.Linear) -> None:
        super().__init__()
        self._packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), _TYPICAL_ROWS)
        self.bias, self.in_features, self.out_features = layer.bias, layer.in_features, layer.out_features

    @cached_property
    def weight(self) -> Tensor:
        """For the few models that use a layer's weight directly."""
        return self._packed.to_dense()

    def forward(self, x: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(x, self._packed, self.bias, "none", [], "")


class _WideningLinear(torch.nn.Module):
    """A bfloat16 layer on a processor with no such arithmetic, where torch's own is several times slower.

    Hardware that has it also sums in float32 and rounds once.
    """

    def __init__(self, layer: torch.nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias
        self.in_features, self.out_features = layer.in_features, layer.out_features

    def forward(self, x: Tensor) -> Tensor:
        wide, parts = x.float(), self.weight.split(max(1, _WIDENED_WEIGHTS // self.in_features))
        output = torch.cat([wide @ part.float().T for part in parts], -1)
        return (output if self.bias is None else output + self.bias).to(x.dtype)


class _TanhGelu(torch.nn.Module):
    """transformers spells this formula out in eight passes over memory, and torch's CPU tanh is slow.

    With u = √(2/π)·(x + 0.044715·x³), x·(1 + tanh u)/2 is x·sigmoid(2u).
    """

    def forward(self, x: Tensor) -> Tensor:
        if not x.is_cpu or x.dtype != torch.float32:
            return torch.nn.functional.gelu(x, approximate="tanh")
        slope = 2 * math.sqrt(2 / math.pi)
        return torch.addcmul(torch.tensor(slope), x, x, value=0.044715 * slope).mul_(x).sigmoid_().mul_(x)


def speed_up(network: torch.nn.Module) -> None:
    """Change `network` in place. It can't be moved, trained or pickled afterwards."""
    vectors = torch.backends.cpu.get_cpu_capability() if torch.backends.mkldnn.is_available() else ""
    for name, child in network.named_children():
        if isinstance(child, NewGELUActivation):
            setattr(network, name, _TanhGelu())
        elif vectors.startswith("AVX") and type(child) is torch.nn.Linear and child.weight.is_cpu:
            if child.weight.dtype == torch.float32 and vectors == "AVX512":
                setattr(network, name, _PackedLinear(child))
            elif child.weight.dtype == torch.bfloat16 and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
                setattr(network, name, _WideningLinear(child))
        else:
            speed_up(child)
