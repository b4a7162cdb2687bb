"""A transformers model and its tokenizer, behind the few calls that decoding needs."""

import copy
import inspect
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from dpaudit.core import devices
from dpaudit.core.types import Array
from dpaudit.scenarios.capture import kernels
from dpaudit.scenarios.capture.outline import Outline
from dpaudit.scenarios.capture.settings import ModelSettings

# transformers renamed this argument during version 5.
_CACHE_NAMES = ("cache", "past_key_values", "cache_params")


class LanguageModel(Outline):
    """A decoder-only or encoder-decoder network, with the settings that it is sampled under."""

    def __init__(self, network: Any, tokenizer: Any, settings: ModelSettings, trusted: bool = False) -> None:
        super().__init__(network.config, network.generation_config, tokenizer, settings)
        self.network, self.trusted = network.eval(), trusted
        """Whether it may run code from the hub."""
        self._takes = set(inspect.signature(network.forward).parameters)
        self._cache_name = next((name for name in _CACHE_NAMES if name in self._takes), _CACHE_NAMES[0])
        self.stacks = [m for m in network.modules() if isinstance(m, transformers.PreTrainedModel)]
        self.native_attention: str = self.text_config._attn_implementation
        self._attention = self.native_attention
        self._own_attention = [stack.config._attn_implementation for stack in self.stacks]
        self._placed = bool(settings.device_map)
        self.too_large = math.inf
        """The fewest tokens at which a batch has run out of memory."""
        self.checked: dict[bool, tuple[int, str]] = {}
        """Either side of `rope_switch`: the longest probe of the self-check so far, and the path it chose."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        """On a worker: transformers gives hidden states only for classes that this process has built."""
        vars(self).update(state)
        with torch.device("meta"):
            type(self.network)(copy.deepcopy(self.network.config))

    def place(self) -> None:
        """Move to the device, once. It is left until the first batch, which may run on another machine."""
        if not self._placed:
            kernels.speed_up(self.network.to(devices.device(self.settings.device)))
            self._placed = True

    @property
    def on_cpu(self) -> bool:
        """Whether all of it runs there."""
        return not self.settings.device_map and self.network.device.type == "cpu"

    @property
    def has_twin(self) -> bool:
        """Code from the hub, and quantized layers, may keep state that a twin would share."""
        return self.on_cpu and not self.trusted and not getattr(self.network, "is_quantized", False)

    def twin(self) -> "LanguageModel":
        """A model on the same weights that can run beside this one, with its own choice of attention."""
        held = [value for module in self.network.modules() for value in vars(module).values()]
        shared = [*self.network.parameters(), *self.network.buffers(), *filter(torch.is_tensor, held)]
        twin = object.__new__(LanguageModel)
        vars(twin).update(vars(self))
        twin.network, twin.stacks = copy.deepcopy((self.network, self.stacks), {id(x): x for x in shared})
        return twin

    def use_attention(self, name: str) -> None:
        """Switch every stack of the network between its own attention and the tree's."""
        if name != self._attention:
            self._attention = name
            for stack, own in zip(self.stacks, self._own_attention, strict=True):
                stack.set_attn_implementation(own if name == self.native_attention else name)

    def read(self, ids: Tensor, cache: Any) -> None:
        """Put prompts of shape (B, S) into `cache`, with no logits computed."""
        self.network.base_model(input_ids=ids, use_cache=True, **{self._cache_name: cache})

    def forward(self, cache: Any, last: int = 1, **inputs: Any) -> tuple[Tensor, Tensor, Any]:
        """Logits (B, last, V) and the monitored layer's states (B, last, d), and the cache after them."""
        optional = {"logits_to_keep": last, "position_ids": inputs.pop("position_ids", None)}
        inputs |= {name: value for name, value in optional.items() if name in self._takes}
        if cache is not None:
            inputs[self._cache_name] = cache
        output = self.network(**{"use_cache": True} | inputs, output_hidden_states=True)
        states = (output.hidden_states if self.start_token is None else output.decoder_hidden_states)[
            self.layer
        ]
        if states.ndim == 4:
            # Gemma 3n carries several streams, of which one is active. Others have theirs side by side.
            active = getattr(self.text_config, "altup_active_idx", None)
            states = states.flatten(2) if active is None else states[active]
        return output.logits[:, -last:], states[:, -last:].clone(), output.get(self._cache_name)

    def plain(
        self, prompts: Sequence[Sequence[int]], answers: Sequence[Sequence[int]], last: int = 1
    ) -> tuple[Tensor, Tensor]:
        """`forward`'s logits and states from one ordinary pass over prompts and answers of equal lengths."""
        self.use_attention(self.native_attention)
        inputs = {"input_ids": [[*prompt, *answer] for prompt, answer in zip(prompts, answers, strict=True)]}
        if self.start_token is not None:
            decoded = [[self.start_token, *answer] for answer in answers]
            inputs = {"input_ids": [[*prompt] for prompt in prompts], "decoder_input_ids": decoded}
        tensors = {name: self.padded(ids) for name, ids in inputs.items()}
        logits, states, _ = self.forward(None, last, use_cache=False, **tensors)
        return logits.clone(), states

    def roots(self, prompts: Sequence[Sequence[int]]) -> Array:
        """The token whose logits give each answer's first: the decoder's start, or the prompt's last."""
        return np.array([prompt[-1] if self.start_token is None else self.start_token for prompt in prompts])

    def tensor(self, values: Sequence[int] | Array) -> Any:
        """Integers on the model's device."""
        return torch.as_tensor(values, dtype=torch.long, device=self.network.device)

    def padded(self, rows: Sequence[Sequence[int]], side: str = "right") -> Tensor:
        """(len(rows), the longest), padded with 0."""
        tensors = [torch.tensor(row) for row in rows]
        return torch.nn.utils.rnn.pad_sequence(tensors, True, padding_side=side).to(self.network.device)

    def real(self, rows: Sequence[Sequence[int]], side: str = "right") -> Tensor:
        """The attention mask that goes with `padded`."""
        return self.padded([[1] * len(row) for row in rows], side)
